"""Long, bounded checks of the daemon on loopback: `./dev soak`."""
