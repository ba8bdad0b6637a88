//! Add-ons on a real cluster.
