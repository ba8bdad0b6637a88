//! A seed of several replicas.
