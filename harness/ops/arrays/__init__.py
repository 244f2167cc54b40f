"""What we need from an array's library: its layout, its stream, and new arrays of its kind."""
