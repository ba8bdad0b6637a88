//! The real swtpm and moto, on the lab's host.

use anyhow::{Context, Result};
use nodeseed_lab::{Background, HOST, Lab, Run, eventually, minutes};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

/// A TPM's lasting state. It runs only while something has it started.
pub struct Swtpm<'lab> {
    lab: &'lab Lab,
    name: String,
    dir: PathBuf,
}

impl<'lab> Swtpm<'lab> {
    pub fn new(lab: &'lab Lab, name: &str) -> Result<Self> {
        let dir = lab.dir().join(format!("tpm-{name}"));
        std::fs::create_dir(&dir)?;
        Ok(Self { lab, name: name.into(), dir })
    }

    /// Where QEMU finds it.
    pub fn control(&self) -> String {
        format!("{}/socket.ctrl", self.dir.display())
    }

    pub fn start(&self, options: &[&str]) -> Result<Background> {
        let _ = std::fs::remove_file(self.control());
        let mut swtpm = self.lab.command("swtpm");
        swtpm.args(["socket", "--tpm2", &format!("--tpmstate=dir={}", self.dir.display())]);
        swtpm.arg(format!("--ctrl=type=unixio,path={}", self.control())).args(options);
        let running = self.lab.spawn(&format!("tpm-{}", self.name), &mut swtpm)?;
        eventually("swtpm", minutes(1), || Ok(std::fs::metadata(self.control())?))?;
        Ok(running)
    }

    /// As if firmware had started it.
    pub fn serve(&self) -> Result<Background> {
        self.start(&[
            &format!("--server=type=unixio,path={}/socket", self.dir.display()),
            "--flags=not-need-init,startup-clear",
        ])
    }

    pub fn connect(&self) -> Result<UnixStream> {
        eventually("swtpm's socket", minutes(1), || Ok(UnixStream::connect(self.dir.join("socket"))?))
    }

    /// Of its `rsa` or `ecc` endorsement key, by tpm2-tools, as the manual has it.
    pub fn hash(&self, kind: &str) -> Result<String> {
        let _running = self.serve()?;
        drop(self.connect()?);
        let script = format!("tpm2_createek -G {kind} -f der -u ek.der -c ek.ctx && sha256sum ek.der");
        let mut tools = self.lab.command("sh");
        tools
            .env("TPM2TOOLS_TCTI", format!("swtpm:path={}/socket", self.dir.display()))
            .args(["-c", &script]);
        Ok(format!("sha256:{}", &tools.run()?[..64]))
    }
}

/// It checks every signature, once it has made a session for each role.
pub struct Moto {
    _running: Background,
    /// An access key, its secret and its token, for each role.
    pub sessions: Vec<[String; 3]>,
}

impl Moto {
    pub const ACCOUNT: &str = "123456789012";

    pub fn url() -> String {
        format!("http://{HOST}:5050/")
    }

    pub fn start(lab: &Lab, roles: &[&str]) -> Result<Self> {
        let mut moto = lab.command(
            std::env::var_os("NODESEED_MOTO").context("tests/run installs moto, and sets NODESEED_MOTO")?,
        );
        moto.env("INITIAL_NO_AUTH_ACTION_COUNT", (2 * roles.len()).to_string())
            .env("AWS_EC2_METADATA_DISABLED", "true");
        let running = lab.spawn("moto", moto.args(["--host", &HOST.to_string(), "--port=5050"]))?;
        eventually("moto", minutes(2), || Ok(TcpStream::connect((HOST, 5050))?))?;
        let call = |service: &str, query: String| {
            let scope = format!(
                "Authorization: AWS4-HMAC-SHA256 Credential=a/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=a"
            );
            lab.command("curl").args(["-fsS", "-H", &scope, "-d", &query, &Self::url()]).run()
        };
        let session = |role: &&str| {
            call("iam", format!("Action=CreateRole&RoleName={role}&AssumeRolePolicyDocument={{}}"))?;
            let xml = call(
                "sts",
                format!(
                    "Action=AssumeRole&RoleArn=arn:aws:iam::{}:role/{role}&RoleSessionName=i-0abc",
                    Self::ACCOUNT
                ),
            )?;
            let element = |name: &str| {
                xml.split(&format!("{name}>")).nth(1).unwrap_or_default().trim_end_matches("</").to_owned()
            };
            Ok(["AccessKeyId", "SecretAccessKey", "SessionToken"].map(element))
        };
        Ok(Self { _running: running, sessions: roles.iter().map(session).collect::<Result<_>>()? })
    }
}
