//! Seals an answer so that only the process which asked can read it.

use age::pq::{Identity, Recipient};
use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeseed_core::gzip;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Once it is unpacked.
const LARGEST: u64 = 4 << 20;

/// A key that is never stored.
pub struct Opener(Identity);

impl Opener {
    pub fn generate() -> Self {
        Self(Identity::generate())
    }

    pub fn recipient(&self) -> String {
        self.0.to_public().to_string()
    }

    pub fn open<T: DeserializeOwned>(&self, sealed: &str) -> Option<T> {
        let packed = age::decrypt(&self.0, &BASE64_STANDARD.decode(sealed).ok()?).ok()?;
        serde_json::from_slice(&gzip::unpack_within(&packed, LARGEST)?).ok()
    }
}

pub fn seal(recipient: &str, content: &impl Serialize) -> Result<String> {
    let recipient: Recipient =
        recipient.parse().map_err(|_| anyhow!("the request has no key to seal an answer to"))?;
    Ok(BASE64_STANDARD.encode(age::encrypt(&recipient, &gzip::pack(&serde_json::to_vec(content)?))?))
}
