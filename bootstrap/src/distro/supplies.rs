//! What a node would download, for images and air-gapped sites.
