"""Memory, Ctrl-C, threads and small linear algebra."""
