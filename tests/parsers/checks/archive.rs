//! Reads any bytes as a segment's records, as its index or as a file of traffic counts, depending on their first letters. An
//! index must hide no message, a damaged file must give no wrong answer, and counts must outlast their segment.

use std::fs::{self, File};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::SystemTime;

use matip_common::time::Timestamp;
use matip_journal::archive::traffic::{Counts, retired};
use matip_journal::archive::{Archive, ArchiveView, CommittedExtent, Direction};
use matip_journal::filter::Filter;
use matip_journal::format::{BatchHeader, HEADER_LEN, segment_name};
use matip_record as record;
use matip_record::{MessageId, MessageRecord};
use tempfile::TempDir;

use super::journal::{self, SALT};

const INDEX: &str = "0000000001.index";
const TRAFFIC: &str = "000001.traffic";
const SIGNATURE_LEN: usize = 6;

/// A data directory whose first segment is closed and has one batch, and whose second is empty.
struct Folder(TempDir);

impl Folder {
    fn new(batch: &[u8]) -> Folder {
        let mut segment = vec![0; HEADER_LEN];
        for record in record::split(batch.get(HEADER_LEN..).unwrap_or_default()) {
            let start = segment.len();
            segment.extend(record);
            SALT.sign(&mut segment[start..]);
        }
        BatchHeader { salt: SALT, index: 1, ..BatchHeader::default() }.write(&mut segment);
        // The folder is in memory if possible, since each case syncs.
        let folder = Folder(tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap());
        fs::write(folder.path(&segment_name(1)), segment).unwrap();
        fs::write(folder.path(&segment_name(2)), []).unwrap();
        // An index is valid only for a segment with the same modification time.
        File::open(folder.path(&segment_name(1))).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        folder
    }

    /// A valid data directory with records of most kinds.
    fn valid() -> Folder {
        Folder::new(&journal::seeds().pop().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn view(&self) -> ArchiveView {
        let oldest = if self.path(&segment_name(1)).exists() { 1 } else { 2 };
        Archive::new(self.0.path()).view(CommittedExtent { salt: SALT, oldest, newest: 2, end: 0 })
    }

    /// The IDs found, oldest first; all of them if none is `wanted`.
    fn search(&self, wanted: Option<MessageId>) -> Option<Vec<MessageId>> {
        let matcher = Filter { id: Vec::from_iter(wanted), ..Filter::default() }.bind(&[]).unwrap();
        let mut found = Vec::new();
        let mut take = |message: &MessageRecord<'_>| {
            found.push(message.id());
            ControlFlow::Continue(())
        };
        self.view().search(&matcher, Direction::OldestFirst, None, &mut take).ok()?;
        Some(found)
    }

    fn traffic(&self) -> Option<Vec<(String, String, Counts)>> {
        let (rows, _) = self.view().traffic(None, Timestamp(0)..Timestamp(u64::MAX)).ok()?;
        Some(rows.into_iter().map(|row| (row.minute.to_string(), row.link, row.counts)).collect())
    }

    fn retire(&self) {
        retired::save_counts(self.0.path(), 1).unwrap();
        fs::remove_file(self.path(&segment_name(1))).unwrap();
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = Folder::valid();
    assert_eq!((folder.search(None).unwrap().len(), folder.traffic().unwrap().len()), (2, 2));
    folder.retire();
    let files = [INDEX, TRAFFIC].map(|name| fs::read(folder.path(name)).unwrap());
    [journal::seeds(), files.to_vec(), files.to_vec()].concat()
}

pub fn check(input: &[u8]) {
    match input {
        [b'M', b'T', b'J', b'I', ..] => check_index(input),
        [b'M', b'T', b'J', b'T', ..] => check_traffic(input),
        batch => check_records(batch),
    }
}

fn check_records(batch: &[u8]) {
    let folder = Folder::new(batch);
    let all = folder.search(None).unwrap();
    for &id in &all {
        assert_eq!(
            folder.search(Some(id)).unwrap(),
            Vec::from_iter(all.iter().copied().filter(|&other| other == id))
        );
        assert!(folder.view().history(id, &[]).unwrap().is_some());
    }
    let counts = folder.traffic().unwrap();
    folder.retire();
    assert_eq!(folder.traffic().unwrap(), counts);
}

fn check_index(file: &[u8]) {
    let folder = Folder::valid();
    let ask = || (folder.search(None), folder.search(Some(MessageId(1))), folder.traffic());
    let truth = ask();
    fs::write(folder.path(INDEX), file).unwrap();
    assert_eq!(ask(), truth);

    fs::write(folder.path(INDEX), with_right_checksums(file)).unwrap();
    ask();
    folder.retire();
}

fn check_traffic(file: &[u8]) {
    let folder = Folder::valid();
    let truth = folder.traffic();
    fs::write(folder.path(TRAFFIC), with_right_checksums(file)).unwrap();
    folder.traffic();
    folder.retire();

    let _ = fs::remove_file(folder.path("000002.traffic"));
    fs::write(folder.path(TRAFFIC), file).unwrap();
    assert!([None, truth].contains(&folder.traffic()));
}

/// Repairs a mutated file's checksums, so that its contents get read. They may then be wrong, but must still cause no panic.
fn with_right_checksums(file: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    let mut rest = file.get_mut(SIGNATURE_LEN..).unwrap_or_default();
    while let Some(prefix) = rest.split_off_mut(..8)
        && let Some(body) = rest.split_off_mut(..u32::from_le_bytes(prefix.as_chunks().0[0]) as usize)
    {
        prefix[4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    }
    file
}
