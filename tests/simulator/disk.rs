//! A virtual disk that tells written data from stable data, and can fill up, fail or lose power at any operation.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use matip_common::time::Time;
use matip_journal::disk::{BLOCK, Disk, File, Space};

use crate::context::{self, Occurrence::*, RngExt, count, count_if};
use crate::message::{self, Tag};

/// A power cut leaves each sector either fully written or untouched.
const SECTOR: usize = 512;

#[derive(Clone)]
pub struct VirtualDisk(Arc<Mutex<DiskState>>);

#[derive(Default)]
pub struct DiskState {
    rng: Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    stable_names: BTreeMap<String, usize>,
    /// The name changes since the directory was synced: an inode with its new name, or `None` if it was removed.
    renamings: Vec<(usize, Option<String>)>,
    /// When each message was first safe from a power cut.
    safe_since: BTreeMap<Tag, Time>,
    pub capacity: u64,
    /// Whether a full disk also refuses to overwrite, as a copy-on-write file system does.
    pub copy_on_write: bool,
    /// How many disk operations are left before the process dies in the middle of one.
    pub crash_countdown: Option<u32>,
    pub fail_next_sync: bool,
    pub sync_has_failed: bool,
    /// Set for the planted bug `SkipSync`.
    pub skips_syncs: bool,
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    stable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
    /// The messages that are stable in this file. They are safe once the file's name as a segment is stable too.
    tags: Vec<Tag>,
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl Inode {
    /// Drops the cache. Each unsynced write may have reached the disk in whole or in part, whatever their order.
    fn lose_cache(&mut self, rng: &mut Rng) {
        for (offset, bytes) in self.unsynced.drain(..) {
            let kept_in_eight = rng.pick(&[0, 4, 7, 8]);
            let sectors = (offset..).step_by(SECTOR).zip(bytes.chunks(SECTOR));
            let kept = sectors.filter(|_| rng.u8(..8) < kept_in_eight);
            match kept.map(|(at, sector)| put(&mut self.stable, at, sector)).count() {
                0 => count(WriteDropped),
                kept if kept < bytes.len() / SECTOR => count(WriteTorn),
                _ => {}
            }
        }
        if rng.bool() {
            self.stable.resize(self.cached.len(), 0);
        }
        self.cached.clone_from(&self.stable);
    }
}

impl VirtualDisk {
    pub fn new(rng: Rng, capacity: u64) -> VirtualDisk {
        VirtualDisk(Arc::new(Mutex::new(DiskState { rng, capacity, ..DiskState::default() })))
    }

    pub fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().unwrap()
    }

    /// Counts one operation. Once the process has crashed, no operation has any effect.
    fn operate(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        let mut state = self.state();
        state.crash_countdown = state.crash_countdown.map(|left| left.saturating_sub(1));
        if state.has_crashed() { Err(io::Error::other("the process is dead")) } else { Ok(state) }
    }
}

impl DiskState {
    pub fn has_crashed(&self) -> bool {
        self.crash_countdown == Some(0)
    }

    pub fn cut_power(&mut self) {
        for (inode, name) in std::mem::take(&mut self.renamings) {
            if self.rng.bool() {
                count(NameChangeDropped);
                continue;
            }
            self.stable_names.retain(|_, other| *other != inode);
            self.stable_names.extend(name.map(|name| (name, inode)));
        }
        self.names = self.stable_names.clone();
        for &inode in self.names.values() {
            self.inodes[inode].lose_cache(&mut self.rng);
        }
        trace!("disk: after the power cut {:?}", self.names.keys());
    }

    pub fn has_unsynced(&self) -> bool {
        !self.renamings.is_empty()
            || self.names.values().any(|&inode| !self.inodes[inode].unsynced.is_empty())
    }

    pub fn safe_since(&self, tag: Tag) -> Time {
        self.safe_since.get(&tag).copied().unwrap_or(Time::NEVER)
    }

    /// The total size of the files whose names end in `ending`.
    pub fn used_by(&self, ending: &str) -> u64 {
        let files = self.names.iter().filter(|(name, _)| name.ends_with(ending));
        files.map(|(_, &inode)| self.inodes[inode].cached.len() as u64).sum()
    }

    pub fn contents(&self, name: &str) -> Option<&[u8]> {
        Some(&self.inodes[*self.names.get(name)?].cached)
    }

    fn free(&self) -> u64 {
        self.capacity.saturating_sub(self.used_by(""))
    }

    fn grow(&mut self, inode: usize, length: usize) -> io::Result<()> {
        let more = length.saturating_sub(self.inodes[inode].cached.len());
        if more > 0 && more as u64 > self.free() {
            count(DiskFull);
            return Err(ErrorKind::StorageFull.into());
        }
        let cached = &mut self.inodes[inode].cached;
        cached.resize(cached.len() + more, 0);
        Ok(())
    }

    fn try_sync(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.fail_next_sync) {
            return Ok(());
        }
        trace!("disk: a sync fails");
        count(FailedSync);
        self.sync_has_failed = true;
        Err(io::Error::other("the sync has failed"))
    }

    fn record_safe_messages(&mut self) {
        for (_, &inode) in self.stable_names.iter().filter(|(name, _)| name.ends_with(".segment")) {
            for tag in self.inodes[inode].tags.drain(..) {
                self.safe_since.entry(tag).or_insert(context::now());
            }
        }
    }

    fn unlink(&mut self, name: &str) -> io::Result<usize> {
        self.names.remove(name).ok_or(ErrorKind::NotFound.into())
    }

    fn link(&mut self, name: &str, inode: usize) {
        self.names.insert(name.to_owned(), inode);
        self.renamings.push((inode, Some(name.to_owned())));
    }
}

impl Disk for VirtualDisk {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let state = self.operate()?;
        let length = |inode: usize| state.inodes[inode].cached.len() as u64;
        Ok(state.names.iter().map(|(name, &inode)| (name.clone(), length(inode))).collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut state = self.operate()?;
        if !state.names.contains_key(name) {
            trace!("disk: create {name}");
            count_if(TornTailCutOff, name.ends_with(".torn"));
            let inode = state.inodes.len();
            state.inodes.push(Inode::default());
            state.link(name, inode);
        }
        Ok(Box::new(VirtualFile { disk: self.clone(), inode: state.names[name] }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.operate()?;
        trace!("disk: rename {from} to {to}");
        let inode = state.unlink(from)?;
        state.link(to, inode);
        count_if(SegmentRolled, to.ends_with(".segment"));
        count_if(SegmentRecycled, from.ends_with(".segment") && to != "retired");
        count_if(SegmentReused, from == "retired");
        count_if(CheckpointWritten, to == "checkpoint");
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.operate()?;
        trace!("disk: remove {name}");
        let inode = state.unlink(name)?;
        state.renamings.push((inode, None));
        count_if(SegmentRemoved, name.ends_with(".segment"));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.operate()?;
        state.try_sync()?;
        state.renamings.clear();
        state.stable_names = state.names.clone();
        state.record_safe_messages();
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        self.operate().map(|state| Space { size: state.capacity, free: state.free() })
    }

    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }
}

struct VirtualFile {
    disk: VirtualDisk,
    inode: usize,
}

impl File for VirtualFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let state = self.disk.operate()?;
        let rest = state.inodes[self.inode].cached.get(offset as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }

    fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        let (mut state, offset) = (self.disk.operate()?, offset as usize);
        check!(Journal, (offset | buffer.len()).is_multiple_of(BLOCK), "a write is not in whole blocks");
        state.grow(self.inode, offset + buffer.len())?;
        let refused = state.copy_on_write && state.free() == 0;
        let taken = if refused { &buffer[..state.rng.usize(..buffer.len() / BLOCK) * BLOCK] } else { buffer };
        context::digest(taken);
        let inode = &mut state.inodes[self.inode];
        put(&mut inode.cached, offset, taken);
        inode.unsynced.push((offset, taken.to_vec()));
        count_if(OverwriteRefused, refused);
        if refused { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn allocate(&self, length: u64) -> io::Result<bool> {
        self.disk.operate()?.grow(self.inode, length as usize).map(|()| true)
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.operate()?;
        if let Err(error) = state.try_sync() {
            state.inodes[self.inode].lose_cache(&mut state.rng);
            return Err(error);
        }
        if !state.skips_syncs {
            let inode = &mut state.inodes[self.inode];
            for (offset, bytes) in inode.unsynced.drain(..) {
                put(&mut inode.stable, offset, &bytes);
                inode.tags.extend(message::tags_in(&bytes));
            }
            inode.stable.resize(inode.cached.len(), 0);
            state.record_safe_messages();
        }
        Ok(())
    }
}
