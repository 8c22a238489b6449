"""clang, our headers, and what turns its output into code that checks and records its accesses."""
