//! The ways in which a document reaches a node.
