//! `TPM2_MakeCredential`, which needs no TPM. Part 1 of the TPM 2.0 library has it under "Credential Protection".

use super::{NIST_P256, RSA_2048, sized};
use aes::cipher::KeyIvInit;
use nodeseed_core::model::admission::TpmChallenge;
use nodeseed_protocol::random_bytes;
use ring::agreement::{ECDH_P256, EphemeralPrivateKey, UnparsedPublicKey, agree_ephemeral};
use ring::hmac;
use sha2::{Digest, Sha256};

const LABEL: &[u8] = b"IDENTITY\0";
/// Every key here takes one round of the TPM's key derivations.
const FIRST_ROUND: &[u8] = &1u32.to_be_bytes();

/// `key` and `object` are as a machine has claimed them. None if they are no such things.
pub fn wrap(key: &str, object: &str, secret: &[u8; 32]) -> Option<TpmChallenge> {
    let number =
        |[before, after]: [&str; 2]| hex::decode(key.strip_prefix(before)?.strip_suffix(after)?).ok();
    let (seed, for_tpm) =
        number(RSA_2048).map_or_else(|| by_ecdh(&number(NIST_P256)?), |modulus| by_rsa(&modulus))?;
    let name = hex::decode(object).ok().filter(|name| name.len() == 34)?;
    let derive = |label: &[u8], context: &[u8], bits: u32| {
        mac(&seed, &[FIRST_ROUND, label, context, &bits.to_be_bytes()])
    };

    let mut encrypted = sized(secret);
    let cipher = cfb_mode::Encryptor::<aes::Aes128>::new_from_slices(
        &derive(b"STORAGE\0", &name, 128)[..16],
        &[0; 16],
    );
    cipher.ok()?.encrypt(&mut encrypted);
    let integrity = mac(&derive(b"INTEGRITY\0", b"", 256), &[&encrypted, &name]);
    Some(TpmChallenge {
        key: key.into(),
        credential: hex::encode([sized(&integrity), encrypted].concat()),
        secret: hex::encode(for_tpm),
    })
}

fn mac(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &parts.concat()).as_ref().into()
}

/// A seed, and what the TPM gets it from.
fn by_rsa(modulus: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let modulus = rsa::BoxedUint::from_be_slice(modulus, 2048).ok()?;
    let (key, seed) = (rsa::PublicKey::new(modulus, 65_537u32.into()).ok()?, random_bytes::<32>());
    let padding = rsa::Oaep::<rsa::sha2::Sha256>::new_with_label(LABEL);
    Some((seed.into(), key.encrypt(&mut getrandom::SysRng, padding, &seed).ok()?))
}

fn by_ecdh(point: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let own = EphemeralPrivateKey::generate(&ECDH_P256, &ring::rand::SystemRandom::new()).ok()?;
    let public = own.compute_public_key().ok()?;
    let (x, y) = public.as_ref()[1..].split_at(32);
    let derive =
        |shared: &[u8]| Sha256::digest([FIRST_ROUND, shared, LABEL, x, &point[..32]].concat()).to_vec();
    let seed =
        agree_ephemeral(own, &UnparsedPublicKey::new(&ECDH_P256, [&[4], point].concat()), derive).ok()?;
    Some((seed, [sized(x), sized(y)].concat()))
}
