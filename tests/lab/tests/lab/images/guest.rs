//! A blank machine in QEMU, with a blank disk, a TPM and a card on the lab's bridge.

use crate::admission::outside::Swtpm;
use anyhow::Result;
use nodeseed_lab::{Background, Lab, Run};
use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const QEMU: &str = "-machine q35 -accel tcg -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt -m 4G -nodefaults -display none -serial stdio \
    -device virtio-rng-pci -tpmdev emulator,id=tpm,chardev=tpm -device tpm-tis,tpmdev=tpm";

#[derive(Clone, Copy)]
pub enum Firmware {
    UefiDiskFirst,
    BiosNetworkFirst,
}

pub struct Guest<'lab> {
    lab: &'lab Lab,
    number: u8,
    firmware: Firmware,
    processors: u8,
    pub tpm: Swtpm<'lab>,
    running_tpm: RefCell<Option<Background>>,
}

impl<'lab> Guest<'lab> {
    pub fn new(lab: &'lab Lab, number: u8, firmware: Firmware) -> Result<Self> {
        let plug = format!("ip tuntap add tap{number} mode tap; ip link set tap{number} master lab up");
        lab.command("sh").args(["-ec", &plug]).run()?;
        let guest = Self {
            lab,
            number,
            firmware,
            processors: 1,
            tpm: Swtpm::new(lab, &number.to_string())?,
            running_tpm: RefCell::default(),
        };
        File::create(guest.disk())?.set_len(20 << 30)?;
        Ok(guest)
    }

    pub fn with_processors(self, processors: u8) -> Self {
        Self { processors, ..self }
    }

    pub fn mac(&self) -> String {
        format!("52:54:00:00:00:{:02x}", self.number)
    }

    pub fn serial(&self) -> String {
        format!("CZ2D{}", self.number)
    }

    pub fn disk(&self) -> PathBuf {
        self.lab.dir().join(format!("disk{}", self.number))
    }

    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        File::open(self.disk())?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// Its log is its console. Dropping it cuts the power.
    pub fn power_on(&self) -> Result<Background> {
        drop(self.running_tpm.take());
        self.running_tpm.replace(Some(self.tpm.start(&[])?));
        let (number, mut qemu) = (self.number, self.lab.command("qemu-system-x86_64"));
        qemu.args(["-chardev", &format!("socket,id=tpm,path={}", self.tpm.control())])
            .args(QEMU.split_whitespace());
        qemu.args([
            "-smp",
            &self.processors.to_string(),
            "-smbios",
            &format!("type=1,serial={}", self.serial()),
        ]);
        qemu.args([
            "-drive",
            &format!("id=disk,file={},format=raw,if=none,cache=unsafe", self.disk().display()),
        ]);
        qemu.args(["-netdev", &format!("tap,id=net,ifname=tap{number},script=no,downscript=no")]);
        let (disk, card) = match self.firmware {
            Firmware::BiosNetworkFirst => ("bootindex=2", "bootindex=1"),
            // With no option ROM, the firmware's own PXE has to fetch iPXE.
            Firmware::UefiDiskFirst => {
                qemu.args(["-bios", "/usr/share/ovmf/OVMF.fd"]);
                ("bootindex=1", "bootindex=2,romfile=")
            }
        };
        qemu.args(["-device", &format!("virtio-blk-pci,drive=disk,{disk}")]);
        qemu.args(["-device", &format!("virtio-net-pci,netdev=net,mac={},{card}", self.mac())]);
        self.lab.spawn(&format!("guest{number}"), &mut qemu)
    }
}
