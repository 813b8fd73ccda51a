"""What `xpnet bench` runs. The suite under benchmarks/ shares the workloads and the timers."""
