"""The command line, written against the public interface."""
