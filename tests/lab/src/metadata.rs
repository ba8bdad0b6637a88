//! Doubles of six clouds' metadata services, written from their documentation.
//! It needs only `std`, so that tests outside the lab can include this file.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub const AWS_LIFECYCLE_STATE: &str = "/latest/meta-data/autoscaling/target-lifecycle-state";
pub const AWS_SPOT_ACTION: &str = "/latest/meta-data/spot/instance-action";
pub const GCP_PREEMPTED: &str = "/computeMetadata/v1/instance/preempted";
pub const AZURE_EVENTS: &str = "/metadata/scheduledevents";
pub const AZURE_NAME: &str = "workers_3";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Aws,
    Gcp,
    Azure,
    Hetzner,
    DigitalOcean,
    OpenStack,
}

impl Provider {
    /// The file in `/sys/class/dmi/id` that marks its machines, and what that holds.
    pub fn dmi(self) -> (&'static str, &'static str) {
        match self {
            Self::Aws => ("sys_vendor", "Amazon EC2\n"),
            Self::Gcp => ("product_name", "Google Compute Engine\n"),
            Self::Azure => ("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77\n"),
            Self::Hetzner => ("sys_vendor", "Hetzner\n"),
            Self::DigitalOcean => ("sys_vendor", "DigitalOcean\n"),
            Self::OpenStack => ("product_name", "OpenStack Nova\n"),
        }
    }

    /// Azure serves base64 there; the others serve the bytes as they were given.
    pub fn user_data_path(self) -> &'static str {
        match self {
            Self::Aws => "/latest/user-data",
            Self::Gcp => "/computeMetadata/v1/instance/attributes/user-data",
            Self::Azure => "/metadata/instance/compute/userData",
            Self::Hetzner => "/hetzner/v1/userdata",
            Self::DigitalOcean => "/metadata/v1/user-data",
            Self::OpenStack => "/openstack/latest/user_data",
        }
    }

    /// What a machine without user-data is told.
    fn items(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Aws => &[(
                "/latest/dynamic/instance-identity/document",
                r#"{"availabilityZone": "eu-west-1b", "instanceId": "i-0abc", "instanceType": "m7i.large", "region": "eu-west-1"}"#,
            )],
            Self::Gcp => &[
                ("/computeMetadata/v1/instance/id", "4520031799277581759"),
                ("/computeMetadata/v1/instance/name", "worker-x1"),
                ("/computeMetadata/v1/instance/machine-type", "projects/1234/machineTypes/e2-medium"),
                ("/computeMetadata/v1/instance/zone", "projects/1234/zones/us-central1-a"),
                ("/computeMetadata/v1/project/project-id", "shop"),
                (GCP_PREEMPTED, "FALSE"),
            ],
            Self::Azure => &[
                (
                    "/metadata/instance/compute",
                    r#"{"location": "WestEurope", "platformFaultDomain": "1", "vmId": "02aab8a4", "vmSize": "Standard_D2s_v5", "zone": "2",
                    "resourceId": "/subscriptions/s/resourceGroups/Shop/providers/Microsoft.Compute/virtualMachineScaleSets/Workers/virtualMachines/3"}"#,
                ),
                ("/metadata/instance/compute/name", AZURE_NAME),
                ("/metadata/instance/compute/userData", ""),
                (AZURE_EVENTS, r#"{"DocumentIncarnation": 0, "Events": []}"#),
            ],
            Self::Hetzner => &[
                ("/hetzner/v1/metadata/instance-id", "42"),
                ("/hetzner/v1/metadata/availability-zone", "fsn1-dc14"),
                ("/hetzner/v1/metadata/region", "eu-central"),
                ("/hetzner/v1/userdata", ""),
            ],
            Self::DigitalOcean => &[("/metadata/v1/id", "2756294"), ("/metadata/v1/region", "nyc3")],
            Self::OpenStack => &[
                (
                    "/openstack/latest/meta_data.json",
                    r#"{"uuid": "d8e02d56", "availability_zone": "rack 4"}"#,
                ),
                ("/latest/meta-data/instance-type", "m1.small"),
            ],
        }
    }
}

/// Serves until the process ends.
pub struct MetadataDouble {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    items: BTreeMap<String, Vec<u8>>,
    requests: usize,
    session: usize,
    refusal: Option<u16>,
}

impl MetadataDouble {
    pub fn start(provider: Provider, address: IpAddr) -> io::Result<Self> {
        let listener = TcpListener::bind((address, 0))?;
        let items =
            provider.items().iter().map(|(path, text)| ((*path).into(), text.as_bytes().into())).collect();
        let state = Arc::new(Mutex::new(State { items, ..State::default() }));
        let double = Self { url: format!("http://{}", listener.local_addr()?), state: Arc::clone(&state) };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A client may hang up at any time.
                let _ = serve(provider, &state, &stream);
            }
        });
        Ok(double)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `path` is without its query.
    pub fn set(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.state().items.insert(path.into(), content.into());
    }

    /// From now on every request gets this status; with None, its proper answer again.
    pub fn refuse_with(&self, status: Option<u16>) {
        self.state().refusal = status;
    }

    pub fn expire_tokens(&self) {
        self.state().session += 1;
    }

    pub fn requests(&self) -> usize {
        self.state().requests
    }
}

fn serve(provider: Provider, state: &Mutex<State>, mut stream: &TcpStream) -> io::Result<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let (status, body) = state.lock().unwrap_or_else(PoisonError::into_inner).answer(provider, &head);
    write!(stream, "HTTP/1.1 {status} \r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())?;
    stream.write_all(&body)
}

impl State {
    fn answer(&mut self, provider: Provider, head: &[String]) -> (u16, Vec<u8>) {
        self.requests += 1;
        let header = |name: &str| {
            let mut pairs = head.iter().filter_map(|line| line.split_once(": "));
            pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        };
        let mut words = head.first().map_or("", String::as_str).split(' ');
        let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let token = format!("token-{}", self.session);
        let is_leaf = path.starts_with("/metadata/instance/compute/");
        let status = match (provider, self.refusal) {
            (_, Some(status)) => status,
            (Provider::Aws, _) if (method, path) == ("PUT", "/latest/api/token") => {
                let seconds = header("X-aws-ec2-metadata-token-ttl-seconds").and_then(|ttl| ttl.parse().ok());
                return if matches!(seconds, Some(1..=21600)) {
                    (200, token.into())
                } else {
                    (400, Vec::new())
                };
            }
            _ if method != "GET" => 405,
            (Provider::Aws, _) if header("X-aws-ec2-metadata-token") != Some(&token) => 401,
            (Provider::Gcp, _) if header("Metadata-Flavor") != Some("Google") => 403,
            (Provider::Azure, _) if header("Metadata") != Some("true") || !query.contains("api-version=") => {
                400
            }
            (Provider::Azure, _) if is_leaf && !query.contains("format=text") => 400,
            _ => match self.items.get(path) {
                Some(item) if item.is_empty() && provider == Provider::Hetzner => 204,
                Some(item) => return (200, item.clone()),
                None => 404,
            },
        };
        (status, Vec::new())
    }
}
