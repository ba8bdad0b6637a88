//! Shows that a machine has a certain TPM: one side wraps a secret for an endorsement key, and only that TPM unwraps it.

mod device;
mod wrapping;

pub use device::Tpm;
pub use wrapping::wrap;

/// What comes before and after the public number in the SubjectPublicKeyInfo of each kind of endorsement key.
const RSA_2048: [&str; 2] =
    ["30820122300d06092a864886f70d01010105000382010f003082010a0282010100", "0203010001"];
const NIST_P256: [&str; 2] = ["3059301306072a8648ce3d020106082a8648ce3d03010703420004", ""];

/// A TPM2B.
fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}
