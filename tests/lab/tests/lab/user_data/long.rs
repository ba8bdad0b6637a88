//! The sources that need a kernel of the node's own: fw_cfg and drives, in a QEMU guest with no network.
//! It has no source of randomness either, which nodeseed must not wait for.

use std::fs;
use std::process::Command;

use anyhow::Result;
use nodeseed_lab::{Run, product_dir};

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /run /tmp
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
depmod; modprobe -a qemu_fw_cfg virtio_pci virtio_blk isofs vfat nls_cp437 nls_ascii nls_utf8
# As udev would.
mkdir -p /dev/disk/by-label
for label in CIDATA config-2; do ln -s "$(findfs LABEL=$label)" /dev/disk/by-label/$label; done

found() {
  rm -rf /run/nodeseed /var/lib/nodeseed
  nodeseed node run &
  until nodeseed node status 2>/dev/null | grep -qE 'in pool|problem|waiting for a node'; do sleep 0.2; done
  nodeseed node status
  kill $!; wait
}
found
rmmod qemu_fw_cfg; found
rm /dev/disk/by-label/CIDATA; found
echo "mounted: $(grep -c /run/nodeseed/drive /proc/mounts)"
poweroff -f
"#;

/// `$1` is the program. Each source gets a pool of its own, so that the status shows which was read.
const BUILD_AND_BOOT: &str = r#"
"$1" init demo --seed https://127.0.0.1:9443 --distribution k3s
echo "  drive: {role: agent}" >>demo/cluster.yaml
"$1" render demo --pool server --format ignition
"$1" render demo --pool agent --format nocloud-iso
"$1" render demo --pool drive --format mime
mkdir -p fat/openstack/latest root/bin root/lib/modules
gzip <demo/drive.mime >fat/openstack/latest/user_data

mmdebstrap --variant=extract --include=linux-image-cloud-amd64,busybox-static bookworm debian http://deb.debian.org/debian
cp debian/bin/busybox "$1" root/bin/
ldd "$1" | grep -o '/[^ ]*' | xargs -r cp --parents -t root
(cd debian && find lib/modules -regextype egrep -regex '.*/(qemu_fw_cfg|virtio.*|isofs|cdrom|v?fat|nls_.*)\.ko' -exec cp --parents -t ../root {} +)
install -m 755 init root/init
(cd root && find . | bin/busybox cpio -o -H newc) >initrd

timeout 10m qemu-system-x86_64 -m 512 -nographic -no-reboot -nic none \
  -kernel debian/boot/vmlinuz-* -initrd initrd -append 'console=ttyS0 quiet panic=-1' \
  -fw_cfg name=opt/nodeseed/config,file=demo/server.ign \
  -drive if=virtio,readonly=on,format=raw,file=demo/agent.iso \
  -drive if=virtio,readonly=on,driver=vvfat,dir=fat,label=config-2 </dev/null
"#;

#[test]
#[ignore = "needs root and QEMU"]
fn a_guest_reads_fw_cfg_a_nocloud_drive_and_a_config_drive() -> Result<()> {
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("init"), INIT)?;
    let mut shell = Command::new("sh");
    shell.current_dir(&dir).args(["-ec", BUILD_AND_BOOT, "sh"]).arg(product_dir().join("nodeseed"));
    let console = shell.run()?.replace('\r', "");
    for expected in [
        "in pool server)\ndocument: QEMU fw_cfg",
        "in pool agent)\ndocument: drive: user-data on /dev/disk/by-label/CIDATA",
        "in pool drive)\ndocument: drive: openstack/latest/user_data on /dev/disk/by-label/config-2",
        "mounted: 0",
    ] {
        assert!(console.contains(expected), "{expected}\n{console}");
    }
    Ok(())
}
