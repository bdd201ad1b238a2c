//! What happens while a commit is written.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;

use bytes::BytesMut;
use matip_record::log::{Log, LogResponse, RecordBatch};
use matip_record::{self as record, LinkId, WorkerId};
use parking_lot::Mutex;

use super::*;
use crate::disk::{Directory, File, Space};
use crate::format::{self, Salt};
use crate::{Listing, replica};

/// Once it is set, each sync of a segment reports that it has begun, and then ends with the result that it is sent.
type Gate = Arc<Mutex<Option<(Sender<()>, Receiver<io::Result<()>>)>>>;

struct GatedDisk(Directory, Gate);
struct GatedFile(Box<dyn File>, Gate);

impl Disk for GatedDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.0.list()
    }

    /// The first segment is opened under the name of the first spare.
    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let gate = if name == format::spare_name(0) { self.1.clone() } else { Gate::default() };
        Ok(Box::new(GatedFile(self.0.open(name)?, gate)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn space(&self) -> io::Result<Space> {
        self.0.space()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }
}

impl File for GatedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(buffer, offset)
    }

    fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_at(buffer, offset)
    }

    fn allocate(&self, length: u64) -> io::Result<bool> {
        self.0.allocate(length)
    }

    fn sync(&self) -> io::Result<()> {
        if let Some((begun, results)) = &*self.1.lock() {
            let _ = begun.send(());
            results.recv().unwrap_or(Ok(()))?;
        }
        self.0.sync()
    }
}

/// A journal with all its spares.
fn open(folder: &tempfile::TempDir, gate: &Gate) -> (Journal, Arc<dyn Disk>) {
    let disk: Arc<dyn Disk> = Arc::new(GatedDisk(Directory::open(folder.path()).unwrap(), gate.clone()));
    let (retain_for, now) = (Duration::from_hours(1), Timestamp::now());
    let settings =
        matip_config::Journal { segment_size: 1 << 20, retain_for, retain_size: 1 << 30, core: None };
    let mut journal = replica::open(disk.clone(), &settings, Arc::default(), None, Salt(1), now).unwrap();
    while let Some(task) = journal.next_task(now).unwrap() {
        journal.finish_task(task.run(&*disk).unwrap(), now);
    }
    (journal, disk)
}

/// Submits a record that names a link, with a name of so many bytes.
fn submit(log: &mut DiskLog, link: u32, bytes: usize) {
    let mut records = BytesMut::new();
    record::write_link(&mut records, LinkId(link), &"A".repeat(bytes), Default::default());
    log.append(RecordBatch { author: WorkerId(0), readers: 0, records, index: None });
    assert!(log.poll().is_none());
}

/// The index and the `synced` field of each batch on disk.
fn batches(disk: &dyn Disk) -> Vec<(u64, u64)> {
    let mut reader = Listing::read(disk).unwrap().open_segment(1).unwrap();
    let (mut batches, mut offset) = (Vec::new(), 0);
    while let Some((parsed, _)) = reader.batch(offset, Salt(1)).unwrap() {
        batches.push((parsed.header.index, parsed.header.synced));
        offset += parsed.length();
    }
    batches
}

/// Steps up to the next write, and returns it with the number of responses that came before it.
fn next_write(committer: &mut Committer) -> (Option<crate::PendingWrite>, usize) {
    let mut responses = 0;
    loop {
        match committer.step(committer.journal.appender.last_header().time).unwrap() {
            CommitOutput::Response(_, LogResponse::Committed { .. }) => responses += 1,
            CommitOutput::Write(write) => return (Some(write), responses),
            CommitOutput::Idle(_) => return (None, responses),
            _ => {}
        }
    }
}

#[test]
fn a_command_waits_for_what_was_staged_ahead_and_nothing_more_is_staged_meanwhile() {
    let (folder, waker) = (tempfile::tempdir().unwrap(), Waker::new().unwrap());
    let (journal, disk) = open(&folder, &Gate::default());
    let mut committer = Committer::new(journal, &waker, std::slice::from_ref(&waker));
    let mut log = committer.channel.worker_logs().remove(0);
    submit(&mut log, 0, 5000);
    let first = next_write(&mut committer).0.unwrap();
    submit(&mut log, 1, 10);
    assert!(committer.stage_ahead());

    let (reply, seen) = mpsc::channel();
    let look =
        move |it: &mut Journal| reply.send((it.readable().is_some(), it.queue_index().link_names().len()));
    assert!(committer.commands.send(JournalCommand::Call(Box::new(move |it| look(it).unwrap()))).is_ok());
    committer.finish_write(first.run().unwrap());
    let (second, responses) = next_write(&mut committer);
    assert_eq!((responses, seen.try_recv().ok()), (1, None));

    submit(&mut log, 2, 10);
    assert!(!committer.stage_ahead());
    committer.finish_write(second.unwrap().run().unwrap());
    assert_eq!((next_write(&mut committer).1, seen.try_recv().ok()), (1, Some((true, 2))));
    assert_eq!(batches(&*disk), [(1, 0), (2, 1), (3, 2)]);
}

#[test]
fn what_was_staged_behind_a_sync_that_fails_is_never_written() {
    let (folder, waker, gate) = (tempfile::tempdir().unwrap(), Waker::new().unwrap(), Gate::default());
    let (journal, disk) = open(&folder, &gate);
    let ((begun, has_begun), (end, results)) = (mpsc::channel(), mpsc::channel());
    *gate.lock() = Some((begun, results));
    let committer = Committer::new(journal, &waker, std::slice::from_ref(&waker));
    let (channel, stager) = (committer.channel.clone(), Stager::start(committer).unwrap());
    let mut log = channel.worker_logs().remove(0);
    submit(&mut log, 0, 10);
    std::thread::scope(|scope| {
        let commit = scope.spawn(|| {
            let mut committer = stager.committer();
            let write = next_write(&mut committer).0.unwrap();
            stager.run_write(committer, write).is_err()
        });
        has_begun.recv().unwrap();
        submit(&mut log, 1, 300_000);
        while stager.committer().journal.queue_index().link_names().len() < 2 {
            std::thread::yield_now();
        }
        end.send(Err(io::Error::other("the disk has failed"))).unwrap();
        assert!(commit.join().unwrap());
    });
    assert!(log.poll().is_none());
    assert_eq!(batches(&*disk), [(1, 0), (2, 1)]);
}
