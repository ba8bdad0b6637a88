//! The five commands that a machine gives its TPM. They change nothing that lasts.

use super::{NIST_P256, RSA_2048, sized};
use anyhow::{Context, Result, bail, ensure};
use nodeseed_core::model::admission::{TpmChallenge, TpmClaim};
use sha2::{Digest, Sha256};
use std::io::{Read, Write};

const CREATE_PRIMARY: u32 = 0x131;
const ACTIVATE_CREDENTIAL: u32 = 0x147;
const POLICY_SECRET: u32 = 0x151;
const FLUSH_CONTEXT: u32 = 0x165;
const START_AUTH_SESSION: u32 = 0x176;

const NO_HANDLE: u32 = 0x4000_0007;
/// The session that gives an empty password.
const PASSWORD: u32 = 0x4000_0009;
const ENDORSEMENT: u32 = 0x4000_000b;
/// The answers that ask for the same command again.
const AGAIN: [u32; 3] = [0x908, 0x90a, 0x922];

/// What the TCG's templates L-1 and L-2 share: SHA-256, their attributes and policy, AES-128-CFB, and no scheme.
const ENDORSEMENT_KEY: &str =
    "000b000300b20020837197674484b3f81a90cc8d46a5d724fd52d76e06520b64f2a1da1b331469aa0006008000430010";
/// Sealed data that needs no password. A challenge must name some object.
const OBJECT: &str = "0008000b00000452000000100000";

#[derive(Clone, Copy)]
enum Kind {
    Rsa,
    Ecc,
}

/// Over a device such as `/dev/tpmrm0`.
pub struct Tpm<Device> {
    device: Device,
    /// A TPM has room for only a few objects.
    loaded: Vec<u32>,
}

impl<Device: Read + Write> Tpm<Device> {
    pub fn new(device: Device) -> Self {
        Self { device, loaded: Vec::new() }
    }

    pub fn claim(&mut self) -> Result<TpmClaim> {
        let (_, public) = self.flushing(Self::object)?;
        let keys = [Kind::Rsa, Kind::Ecc].map(|kind| self.flushing(|tpm| tpm.endorsement_key(kind)));
        let keys = Vec::from_iter(keys.into_iter().flatten().map(|(_, key)| key));
        ensure!(!keys.is_empty(), "it makes neither an RSA nor an ECC endorsement key");
        Ok(TpmClaim { keys, object: format!("000b{}", hex::encode(Sha256::digest(public))), proof: None })
    }

    /// The secret, in hex.
    pub fn unwrap(&mut self, challenge: &TpmChallenge) -> Result<String> {
        let kind = if challenge.key.starts_with(RSA_2048[0]) { Kind::Rsa } else { Kind::Ecc };
        let wrapped =
            [sized(&hex::decode(&challenge.credential)?), sized(&hex::decode(&challenge.secret)?)].concat();
        self.flushing(|tpm| {
            let (object, key) = (tpm.object()?.0, tpm.endorsement_key(kind)?.0);
            // A nonce, no salt, a policy session, no encryption, SHA-256.
            let settings = [sized(&[0; 16]), hex::decode("0000010010000b")?].concat();
            let session = tpm.load(START_AUTH_SESSION, &[NO_HANDLE, NO_HANDLE], &[], &settings)?.0;
            tpm.call(POLICY_SECRET, &[ENDORSEMENT, session], &[PASSWORD], &[0; 10])?;
            let answer = tpm.call(ACTIVATE_CREDENTIAL, &[object, key], &[PASSWORD, session], &wrapped)?;
            first_parameter(&answer).map(hex::encode)
        })
    }

    fn object(&mut self) -> Result<(u32, Vec<u8>)> {
        self.create(&hex::decode(OBJECT)?, b"nodeseed")
    }

    /// Its handle, and its SubjectPublicKeyInfo in hex.
    fn endorsement_key(&mut self, kind: Kind) -> Result<(u32, String)> {
        let (algorithm, size, numbers, [before, after]) = match kind {
            Kind::Rsa => ("0001", "080000000000", &[256][..], RSA_2048),
            Kind::Ecc => ("0023", "00030010", &[32, 32][..], NIST_P256),
        };
        let start = hex::decode([algorithm, ENDORSEMENT_KEY, size].concat())?;
        let zeros = Vec::from_iter(numbers.iter().flat_map(|bytes| sized(&vec![0; *bytes])));
        let (handle, public) = self.create(&[&start[..], &zeros].concat(), b"")?;
        ensure!(public.len() == start.len() + zeros.len(), "its endorsement key has an unusual size");
        let number = public[start.len()..].chunks(2 + numbers[0]).map(|number| hex::encode(&number[2..]));
        Ok((handle, format!("{before}{}{after}", String::from_iter(number))))
    }

    /// The same template always gives the same object. Returns its handle and its public area.
    fn create(&mut self, template: &[u8], data: &[u8]) -> Result<(u32, Vec<u8>)> {
        let parameters = [sized(&[sized(b""), sized(data)].concat()), sized(template), vec![0; 6]].concat();
        let (handle, rest) = self.load(CREATE_PRIMARY, &[ENDORSEMENT], &[PASSWORD], &parameters)?;
        Ok((handle, first_parameter(&rest)?.into()))
    }

    /// For a command whose answer begins with a handle.
    fn load(
        &mut self,
        code: u32,
        handles: &[u32],
        sessions: &[u32],
        parameters: &[u8],
    ) -> Result<(u32, Vec<u8>)> {
        let answer = self.call(code, handles, sessions, parameters)?;
        let (handle, rest) = answer.split_first_chunk().context("its answer is cut short")?;
        self.loaded.push(u32::from_be_bytes(*handle));
        Ok((u32::from_be_bytes(*handle), rest.into()))
    }

    fn flushing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = work(self);
        while let Some(handle) = self.loaded.pop() {
            self.call(FLUSH_CONTEXT, &[handle], &[], &[])?;
        }
        result
    }

    /// Returns what follows the answer's header.
    fn call(&mut self, code: u32, handles: &[u32], sessions: &[u32], parameters: &[u8]) -> Result<Vec<u8>> {
        let mut body = Vec::from_iter(handles.iter().flat_map(|handle| handle.to_be_bytes()));
        if !sessions.is_empty() {
            body.extend((9 * sessions.len() as u32).to_be_bytes());
            // No nonce, the session goes on, and no HMAC.
            body.extend(
                sessions.iter().flat_map(|session| [&session.to_be_bytes()[..], &[0, 0, 1, 0, 0]].concat()),
            );
        }
        body.extend(parameters);
        let tag = [0x80, if sessions.is_empty() { 1 } else { 2 }];
        let command =
            [&tag[..], &(10 + body.len() as u32).to_be_bytes(), &code.to_be_bytes(), &body].concat();
        let mut answer = [0; 4096];
        for _ in 0..10 {
            self.device.write_all(&command)?;
            let length = self.device.read(&mut answer)?;
            let ([.., a, b, c, d], rest) =
                answer[..length].split_first_chunk::<10>().context("its answer is cut short")?;
            match u32::from_be_bytes([*a, *b, *c, *d]) {
                0 => return Ok(rest.into()),
                status if AGAIN.contains(&status) => {}
                status => bail!("it answers the command {code:#x} with the error {status:#x}"),
            }
        }
        bail!("it stays busy")
    }
}

/// A TPM2B, which follows the size of all parameters.
fn first_parameter(answer: &[u8]) -> Result<&[u8]> {
    let parameter = answer
        .split_first_chunk::<6>()
        .and_then(|([.., high, low], rest)| rest.get(..u16::from_be_bytes([*high, *low]).into()));
    parameter.context("its answer is cut short")
}
