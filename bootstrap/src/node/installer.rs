//! Takes a machine that has booted from the network to its disk: it writes the image there if it may, and boots that.

use crate::cloud::body_up_to;
use crate::host::Host;
use crate::host::block_devices::{self, BlockDevice};
use crate::log::say;
use crate::net::{self, Trust};
use anyhow::{Context, Result, bail, ensure};
use flate2::write::GzDecoder;
use nodeseed_core::model::step::{Command, Step};
use nodeseed_core::problem::Problem;
use nodeseed_core::rules::install::{self, Disk, END_BYTES, Holds, Plan, RECORD_AT, SECTOR};
use nodeseed_core::spec::{NODE_DOCUMENT_PATH, NodeDocument};
use nodeseed_protocol::{PublicKey, text};
use serde::Deserialize;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

const MOUNT_POINT: &str = "/run/nodeseed/disk";
const STALL: Duration = Duration::from_secs(60);
/// For the machine to go down.
const PATIENCE: Duration = Duration::from_secs(600);

/// `disk.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Image {
    format: u32,
    bytes: u64,
    root_offset: u64,
}

pub(super) struct Installer<'a> {
    host: &'a Host,
    cluster: String,
    from: &'a str,
    disk: &'a Path,
    user_data: String,
}

impl<'a> Installer<'a> {
    /// None unless the machine runs from memory, and its document names a disk for it.
    pub(super) fn of(
        host: &'a Host,
        document: &'a NodeDocument,
        user_data: Option<&[u8]>,
    ) -> Result<Option<Self>> {
        let (Some(install), Some(cluster), hardware) =
            (&document.install, document.public_key(), host.hardware())
        else {
            return Ok(None);
        };
        let choice = install.disks.iter().find(|it| hardware.fits(it.mac.as_ref(), it.serial.as_deref()));
        let (Some(choice), true) = (choice, host.owns_hardware() && host.is_in_memory(Path::new("/"))?)
        else {
            return Ok(None);
        };
        let user_data = match user_data {
            Some(bytes) => text::decode(bytes)?.into_owned(),
            None => host.read(NODE_DOCUMENT_PATH)?.context("the node document is gone")?,
        };
        Ok(Some(Self {
            host,
            cluster: cluster.root_id(),
            from: install.from.trim_end_matches('/'),
            disk: &choice.disk,
            user_data,
        }))
    }

    /// Returns only if it fails.
    pub(super) async fn run(&self, is_ordered: bool) -> Result<Infallible> {
        let disks = survey(self.host, &self.cluster);
        let (named, device) = (self.disk.to_string_lossy(), self.host.real_path(self.disk)?);
        let (disk, root) = match install::plan(&disks, (&named, &device.to_string_lossy()), is_ordered)? {
            Plan::Boot { disk, root } => (disk, root),
            Plan::Write(disk) => (disk, self.write(disk).await?),
        };
        say(&format!("booting from {}", disk.path));
        self.within(disk, root, async |system| self.load_kernel(system).await).await?;
        self.run_program("systemctl", &["kexec"]).await?;
        tokio::time::sleep(PATIENCE).await;
        bail!("the machine has not gone down")
    }

    /// Returns the offset of the root file system.
    async fn write(&self, disk: &Disk) -> Result<u64> {
        let description = body_up_to(self.fetch("disk.json").await?, 4096).await?;
        let image = serde_json::from_slice::<Image>(&description).ok().filter(|image| image.format == 1);
        let image =
            image.with_context(|| format!("{}/disk.json is damaged, or of a newer format", self.from))?;
        let too_small = format!("{disk} is smaller than the image, which has {} MiB", image.bytes >> 20);
        ensure!(image.bytes <= disk.bytes, Problem::new(too_small, "name another `disk`"));
        let mut download = self.fetch("disk.raw.gz").await?;

        say(&format!("installing to {disk}"));
        let _task = self.host.begin(format!("installing to {}", disk.path));
        let mut device = block_devices::open_exclusively(self.host, &disk.path)?;
        mark_unfinished(&device, disk, &self.cluster)?;
        device.seek(SeekFrom::Start(END_BYTES as u64))?;
        let body = BufWriter::with_capacity(4 * END_BYTES, device);
        let mut unpacked = GzDecoder::new(AllButHead { head: Vec::new(), body, left: image.bytes });
        let cannot = || format!("cannot write {}/disk.raw.gz to {}", self.from, disk.path);
        while let Some(chunk) = download.chunk().await.with_context(cannot)? {
            unpacked.write_all(&chunk).with_context(cannot)?;
        }
        let AllButHead { mut head, body, left } = unpacked.finish().with_context(cannot)?;
        ensure!(
            left == 0 && head.len() == END_BYTES,
            "{}/disk.raw.gz is shorter than disk.json says",
            self.from
        );
        body.into_inner()?.sync_all()?;

        self.within(disk, image.root_offset, async |system| {
            system.write(NODE_DOCUMENT_PATH, 0o600, &self.user_data)
        })
        .await?;
        let record = install::record(&self.cluster, &head, image.root_offset);
        head[RECORD_AT..].copy_from_slice(&record);
        let device = block_devices::open_exclusively(self.host, &disk.path)?;
        for part in [SECTOR..END_BYTES, 0..SECTOR] {
            device.write_all_at(&head[part.clone()], part.start as u64)?;
            device.sync_all()?;
        }
        say(&format!("installed to {}", disk.path));
        Ok(image.root_offset)
    }

    async fn fetch(&self, name: &str) -> Result<reqwest::Response> {
        let (client, url) = (
            net::builder(&Trust::System, None)?.read_timeout(STALL).build()?,
            format!("{}/{name}", self.from),
        );
        let response =
            client.get(&url).send().await.map_err(|error| net::explain("the image", &url, &error))?;
        let fix = "serve the whole PXE set of `images/build-debian` there";
        ensure!(
            response.status().is_success(),
            Problem::new(format!("{url} answered {}", response.status()), fix)
        );
        Ok(response)
    }

    /// By its offset, since the partition table is written last.
    async fn within(
        &self,
        disk: &Disk,
        root: u64,
        work: impl AsyncFnOnce(&Host) -> Result<()>,
    ) -> Result<()> {
        self.host.put_directory(Path::new(MOUNT_POINT), 0o700, None)?;
        self.run_program(
            "mount",
            &["-t", "ext4", "-o", &format!("loop,offset={root}"), &disk.path, MOUNT_POINT],
        )
        .await?;
        let worked = work(&Host::at(MOUNT_POINT)).await;
        self.run_program("umount", &[MOUNT_POINT]).await?;
        worked
    }

    /// The one that the disk's own boot loader would, so the firmware's order of devices does not matter.
    async fn load_kernel(&self, system: &Host) -> Result<()> {
        let script = system.read("/boot/grub/grub.cfg")?.unwrap_or_default();
        let parameters = script.lines().find_map(|line| line.strip_prefix("linux /vmlinuz "));
        let unknown = || {
            Problem::new("the disk's boot loader is not the image's", "have the firmware boot from that disk")
        };
        let (kernel, initrd) = (system.locate("/vmlinuz")?, system.locate("/initrd.img")?);
        let options = [
            format!("--initrd={}", initrd.display()),
            format!("--command-line={}", parameters.ok_or_else(unknown)?),
        ];
        self.run_program(
            "kexec",
            &["--kexec-syscall-auto", "--load", &kernel.to_string_lossy(), &options[0], &options[1]],
        )
        .await
    }

    async fn run_program(&self, program: &str, args: &[&str]) -> Result<()> {
        self.host.apply(&[Step::Run(Command::new(program, args))]).await.map(drop)
    }
}

/// Keeps the image's first `END_BYTES` back, and takes no more than the image is said to have.
struct AllButHead {
    head: Vec<u8>,
    body: BufWriter<File>,
    left: u64,
}

impl Write for AllButHead {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.left = self
            .left
            .checked_sub(bytes.len() as u64)
            .ok_or_else(|| io::Error::other("it is longer than disk.json says"))?;
        let (head, body) = bytes.split_at(bytes.len().min(END_BYTES - self.head.len()));
        self.head.extend(head);
        self.body.write_all(body).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.body.flush()
    }
}

fn survey(host: &Host, cluster: &str) -> Vec<Disk> {
    let disk = |device: BlockDevice| {
        // One that cannot be read is not known to be blank.
        let holds = device
            .ends(host, END_BYTES)
            .map_or(Holds::Data, |[head, tail]| install::holds(cluster, &head, &tail));
        let BlockDevice { path, bytes, sector_bytes, names } = device;
        Disk {
            path,
            bytes,
            sector_bytes,
            holds,
            detail: names.iter().map(|name| format!(", {name}")).collect(),
        }
    };
    block_devices::list(host).into_iter().map(disk).collect()
}

/// Also erases both partition tables, from either of which a firmware might boot.
fn mark_unfinished(device: &File, disk: &Disk, cluster: &str) -> Result<()> {
    device.write_all_at(&install::unfinished_mark(cluster), 0)?;
    device.sync_all()?;
    device.write_all_at(&vec![0; END_BYTES - SECTOR], SECTOR as u64)?;
    device.write_all_at(&vec![0; END_BYTES], disk.bytes - END_BYTES as u64)?;
    Ok(device.sync_all()?)
}

/// The disk to which this machine has installed itself.
pub(super) fn own_disk(host: &Host, cluster: &PublicKey) -> Option<Disk> {
    let disks = if host.owns_hardware() { survey(host, &cluster.root_id()) } else { Vec::new() };
    disks
        .into_iter()
        .find(|disk| matches!(disk.holds, Holds::Installed(_)) && block_devices::has_root(host, &disk.path))
}

/// The firmware then finds nothing to boot there, and goes on to the network.
pub(super) async fn give_up_disk(host: &Host, cluster: &PublicKey) -> Result<()> {
    let disk = own_disk(host, cluster).context("this machine has not installed itself")?;
    say(&format!("giving up {}, as the operator asks", disk.path));
    mark_unfinished(&File::options().write(true).open(host.locate(&disk.path)?)?, &disk, &cluster.root_id())?;
    host.reboot().await
}
