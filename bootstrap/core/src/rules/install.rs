//! Which disk a machine that has booted from the network may write to.
//!
//! The first sector says that an install has begun, until it is the last to be written. So a power cut at any point
//! leaves a disk that no firmware boots, and that is known to be ours.

use crate::model::journal::Stage;
use crate::problem::Problem;

pub const SECTOR: usize = 512;
/// Partition tables, file systems, RAID and LVM all sign a disk within this much of one of its ends.
pub const END_BYTES: usize = 1 << 20;
/// The last sector before the first partition.
pub const RECORD_AT: usize = END_BYTES - SECTOR;
/// The GPT's id of the disk, which changes when anything else is installed there.
const DISK_ID: std::ops::Range<usize> = SECTOR + 56..SECTOR + 72;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    Nothing,
    /// For this cluster, as is the next. It has the offset of the root file system.
    Installed(u64),
    Unfinished,
    Data,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Disk {
    /// Such as `/dev/sda`.
    pub path: String,
    pub bytes: u64,
    pub sector_bytes: u64,
    pub holds: Holds,
    /// Its model and its lasting names, for people.
    pub detail: String,
}

#[derive(Debug, PartialEq)]
pub enum Plan<'a> {
    Boot { disk: &'a Disk, root: u64 },
    Write(&'a Disk),
}

fn sector(text: String) -> Vec<u8> {
    let mut bytes = text.into_bytes();
    bytes.resize(SECTOR, 0);
    bytes
}

/// For the first sector. It lacks a boot signature.
pub fn unfinished_mark(cluster: &str) -> Vec<u8> {
    sector(format!("nodeseed 1 installing {cluster}\n"))
}

fn record_start(cluster: &str, head: &[u8]) -> String {
    format!("nodeseed 1 installed {cluster} {} ", hex::encode(&head[DISK_ID]))
}

/// For `RECORD_AT`. `head` is the image's first `END_BYTES`.
pub fn record(cluster: &str, head: &[u8], root: u64) -> Vec<u8> {
    sector(format!("{}{root}\n", record_start(cluster, head)))
}

/// By the disk's first and last `END_BYTES`.
pub fn holds(cluster: &str, head: &[u8], tail: &[u8]) -> Holds {
    let record = nodeseed_protocol::text::lossy(&head[RECORD_AT..]);
    match record.strip_prefix(&record_start(cluster, head)).and_then(|rest| rest.lines().next()?.parse().ok())
    {
        _ if head[..SECTOR] == unfinished_mark(cluster) => Holds::Unfinished,
        Some(root) => Holds::Installed(root),
        None if head.iter().chain(tail).all(|byte| *byte == 0) => Holds::Nothing,
        None => Holds::Data,
    }
}

/// `named` is the operator's disk as written, and the device that it leads to. `is_ordered` if the operator has
/// ordered this machine to install again.
pub fn plan<'a>(disks: &'a [Disk], named: (&str, &str), is_ordered: bool) -> Result<Plan<'a>, Problem> {
    let stop = |cause: String, fix| {
        let listed = Vec::from_iter(disks.iter().map(Disk::to_string)).join("; ");
        Err(Problem::new(
            format!("{cause}. Its disks: {}", if disks.is_empty() { "none" } else { &listed }),
            fix,
        ))
    };
    // Devices' names can change from boot to boot, so one that is ours comes before the named one.
    let ours = disks.iter().filter(|disk| matches!(disk.holds, Holds::Installed(_) | Holds::Unfinished));
    let disk = match (&Vec::from_iter(ours)[..], disks.iter().find(|disk| disk.path == named.1)) {
        ([_, _, ..], _) => {
            return stop("several disks have this cluster's image".into(), "take out all but one");
        }
        (&[disk], _) | ([], Some(disk)) => disk,
        ([], None) => {
            return stop(
                format!("it has no whole disk {}", named.0),
                "correct `disk`, render, and boot it again",
            );
        }
    };
    match disk.holds {
        Holds::Installed(root) if !is_ordered => Ok(Plan::Boot { disk, root }),
        Holds::Data if !is_ordered => stop(
            format!("{} is not blank", named.0),
            "name another `disk`, or erase this one with `nodeseed reinstall`",
        ),
        _ if disk.sector_bytes != SECTOR as u64 => {
            stop(format!("{} has no sectors of 512 bytes", named.0), "name another `disk`")
        }
        _ => Ok(Plan::Write(disk)),
    }
}

/// A node's disk may hold what the cluster counts on.
pub fn may_reinstall(stage: &Stage, is_installed: bool) -> Result<(), Problem> {
    match stage {
        _ if !is_installed => {
            Err(Problem::new("it has not installed itself from the network", "re-image it as you did before"))
        }
        Stage::Blank | Stage::Left(_) | Stage::Stranded { .. } => Ok(()),
        _ => Err(Problem::new("the cluster may count on it", "take it out with `nodeseed remove` first")),
    }
}

impl std::fmt::Display for Disk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let holds = match self.holds {
            Holds::Nothing => "blank",
            Holds::Installed(_) | Holds::Unfinished => "ours",
            Holds::Data => "not blank",
        };
        write!(f, "{} ({:.1} GB, {holds}{})", self.path, self.bytes as f64 / 1e9, self.detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::journal::Departure;
    use crate::spec::Span;

    fn with(at: usize, bytes: &[u8], mut end: Vec<u8>) -> Vec<u8> {
        end[at..at + bytes.len()].copy_from_slice(bytes);
        end
    }

    #[test]
    fn a_disk_is_blank_only_if_both_ends_are_and_ours_only_by_our_marks() {
        let zeros = vec![0; END_BYTES];
        let image = with(DISK_ID.start, b"guid", with(510, &[0x55, 0xaa], zeros.clone()));
        let installed = with(RECORD_AT, &record("a", &image, 66), image.clone());
        let begun = with(0, &unfinished_mark("a"), installed.clone());
        for (cluster, head, tail, expected) in [
            ("a", &zeros, &zeros, Holds::Nothing),
            ("a", &with(END_BYTES - 1, &[1], zeros.clone()), &zeros, Holds::Data),
            ("a", &zeros, &with(0, &[1], zeros.clone()), Holds::Data),
            ("a", &image, &zeros, Holds::Data),
            ("a", &installed, &zeros, Holds::Installed(66)),
            ("a", &with(DISK_ID.start, b"else", installed.clone()), &zeros, Holds::Data),
            ("a", &begun, &zeros, Holds::Unfinished),
            ("b", &installed, &zeros, Holds::Data),
            ("b", &begun, &zeros, Holds::Data),
        ] {
            assert_eq!(holds(cluster, head, tail), expected);
        }
    }

    #[test]
    fn only_the_named_blank_disk_is_written_to() {
        use Holds::*;
        let disk = |(path, holds): (&str, Holds)| Disk {
            path: path.into(),
            bytes: 2e10 as u64,
            sector_bytes: 512,
            holds,
            detail: String::new(),
        };
        let outcome = |disks: &[Disk], named: &str, is_ordered| match plan(disks, (named, named), is_ordered)
        {
            Ok(Plan::Boot { disk, .. }) => format!("boot {}", disk.path),
            Ok(Plan::Write(disk)) => format!("write {}", disk.path),
            Err(problem) => problem.cause,
        };
        for (a, b, named, is_ordered, expected) in [
            (Nothing, Nothing, "b", false, "write b"),
            (
                Nothing,
                Data,
                "b",
                false,
                "b is not blank. Its disks: a (20.0 GB, blank); b (20.0 GB, not blank)",
            ),
            (Data, Data, "b", true, "write b"),
            (Nothing, Nothing, "c", true, "it has no whole disk c."),
            (Installed(1), Nothing, "b", false, "boot a"),
            (Installed(1), Data, "b", true, "write a"),
            (Unfinished, Data, "b", false, "write a"),
            (Unfinished, Installed(1), "b", true, "several disks"),
        ] {
            let said = outcome(&[("a", a), ("b", b)].map(disk), named, is_ordered);
            assert!(said.starts_with(expected), "{said}");
        }
        assert!(
            outcome(&[Disk { sector_bytes: 4096, ..disk(("a", Nothing)) }], "a", false).contains("512 bytes")
        );
    }

    #[test]
    fn a_member_is_never_reinstalled() {
        let left = Stage::Left(Departure::ordered(Span::Never));
        assert!(may_reinstall(&left, true).is_ok() && may_reinstall(&Stage::Blank, true).is_ok());
        assert!(may_reinstall(&left, false).is_err());
        for stage in [Stage::Joining, Stage::Member { settled: true }, Stage::Founding { claim: None }] {
            assert!(may_reinstall(&stage, true).is_err());
        }
    }
}
