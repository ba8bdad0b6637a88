//! What a cloud's metadata service tells a machine.
