//! etcd's side, in its own protocol: gRPC watches of one key, and a put. Its JSON gateway would cost it far more.
//! The few frames are written out here, since a client library would not leave a waiter's socket to be peeked at.

use std::fs;
use std::io::{Read, Write};

use anyhow::Result;
use nodeseed::net::spki_sha256;
use nodeseed_lab::{Background, Lab, eventually, minutes};

use super::{ControlSocket, Store, Tls};

const KEY: &[u8] = b"ticket";
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const ACKNOWLEDGE: u8 = 1;

pub struct Etcd {
    process: Background,
    control_socket: ControlSocket,
    ticket: Vec<u8>,
    publisher: Option<Tls>,
}

impl Etcd {
    pub fn start(lab: &Lab, round: u32, ticket: &[u8]) -> Result<Self> {
        let dir = lab.dir().join(format!("etcd-{round}"));
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        fs::create_dir(&dir)?;
        fs::write(dir.join("crt"), identity.cert.pem())?;
        fs::write(dir.join("key"), identity.signing_key.serialize_pem())?;
        let mut command = lab.command(lab.parts().programs.join("etcd"));
        command.current_dir(&dir).args(["--cert-file=crt", "--key-file=key", "--log-level=error"]);
        // A port for gRPC alone is its faster way to serve it.
        command.args([
            "--listen-client-http-urls=https://127.0.0.1:2381",
            "--listen-client-urls=https://127.0.0.1:2379",
        ]);
        let process = lab.spawn("etcd", command.arg("--advertise-client-urls=https://127.0.0.1:2379"))?;
        let control_socket = ControlSocket::new(
            ([127, 0, 0, 1], 2379).into(),
            vec![format!("sha256:{}", spki_sha256(&identity.cert.pem())?)],
            "h2",
        )?;
        let etcd = Self { process, control_socket, ticket: ticket.into(), publisher: None };
        eventually("etcd", minutes(1), || etcd.add_waiter())?;
        Ok(etcd)
    }

    fn connect(&self) -> Result<Tls> {
        let mut connection = self.control_socket.connect()?;
        connection.write_all(&[PREFACE, &frame(SETTINGS, 0, 0, &[])].concat())?;
        read_frame(&mut connection, SETTINGS)?;
        connection.write_all(&frame(SETTINGS, ACKNOWLEDGE, 0, &[]))?;
        Ok(connection)
    }
}

impl Store for Etcd {
    fn process(&self) -> u32 {
        self.process.id()
    }

    fn add_waiter(&self) -> Result<Tls> {
        let mut waiter = self.connect()?;
        call(&mut waiter, "/etcdserverpb.Watch/Watch", &field(1, &field(1, KEY)), 0)?;
        Ok(waiter)
    }

    /// Each watch has been confirmed already.
    fn await_waiters(&mut self, _: usize) -> Result<()> {
        self.publisher = Some(self.connect()?);
        Ok(())
    }

    fn publish(&mut self) -> Result<()> {
        let put = [field(1, KEY), field(2, &self.ticket)].concat();
        let mut publisher = self.publisher.take().map_or_else(|| self.connect(), Ok)?;
        call(&mut publisher, "/etcdserverpb.KV/Put", &put, END_STREAM)
    }

    fn read_ticket(&self, waiter: &mut Tls) -> Result<Vec<u8>> {
        read_frame(waiter, DATA)
    }
}

/// Returns at the first answer.
fn call(connection: &mut Tls, method: &str, message: &[u8], flags: u8) -> Result<()> {
    let headers = [
        (":method", "POST"),
        (":scheme", "https"),
        (":path", method),
        (":authority", "etcd"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    ];
    let literal = |(name, value): (&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let body = [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat();
    connection.write_all(
        &[frame(HEADERS, END_HEADERS, 1, &headers.map(literal).concat()), frame(DATA, flags, 1, &body)]
            .concat(),
    )?;
    read_frame(connection, DATA).map(drop)
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Passes over frames of other kinds.
fn read_frame(connection: &mut Tls, kind: u8) -> Result<Vec<u8>> {
    loop {
        let mut head = [0; 9];
        connection.read_exact(&mut head)?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        connection.read_exact(&mut payload)?;
        if head[3] == kind {
            return Ok(payload);
        }
    }
}

/// A protobuf field of up to 16 KiB, which is also all that one frame holds.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8], bytes].concat()
}
