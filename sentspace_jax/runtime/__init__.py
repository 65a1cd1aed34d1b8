"""Where and how work runs: devices, hosts, the execution plan, the compilation cache, progress."""
