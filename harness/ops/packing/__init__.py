"""Making a `PackedWeight`, in the operations of the caller's own array library."""
