mod founding;
mod keys;
mod records;
mod seed;
mod wire;

use nodeseed_protocol::{Keyring, RootKey};

fn root() -> RootKey {
    RootKey::from_bytes(std::array::from_fn(|index| index as u8))
}

fn keys() -> Keyring {
    root().keyring(1, 2)
}

fn foreign_keys() -> Keyring {
    RootKey::from_bytes([99; 32]).keyring(1, 2)
}
