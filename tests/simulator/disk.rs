//! A disk that keeps apart what was written and what is stable, and can fill up, fail or lose power at any
//! operation.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use matip_common::time::Time;
use matip_journal::disk::{BLOCK, Disk, File, Space};

use crate::diary::Happening::*;
use crate::diary::{self, Dice, count};
use crate::message::{self, Tag};

/// What a power cut leaves whole or not at all.
const SECTOR: usize = 512;

#[derive(Clone)]
pub struct VirtualDisk(Arc<Mutex<Platter>>);

#[derive(Default)]
pub struct Platter {
    rng: Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    stable_names: BTreeMap<String, usize>,
    /// Since the directory was synced: each file's new name, or `None` where it was removed.
    renamings: Vec<(usize, Option<String>)>,
    /// When each message was first safe from a power cut.
    safe_since: BTreeMap<Tag, Time>,
    pub capacity: u64,
    /// Whether a full disk also refuses to overwrite, as a copy-on-write file system does.
    pub copy_on_write: bool,
    /// The operations that are left before the process dies within one.
    pub fuse: Option<u32>,
    pub fail_next_sync: bool,
    pub sync_has_failed: bool,
    /// A planted bug.
    pub skips_syncs: bool,
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    stable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
    /// The messages that are stable in it, and wait for it to be a segment by a stable name.
    tags: Vec<Tag>,
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl Inode {
    /// Of the unsynced writes, any may have reached the disk, in whole or in part, whatever their order.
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
        VirtualDisk(Arc::new(Mutex::new(Platter { rng, capacity, ..Platter::default() })))
    }

    pub fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap()
    }

    /// Once the fuse has burnt down, nothing that the process does has any effect.
    fn operate(&self) -> io::Result<MutexGuard<'_, Platter>> {
        let mut platter = self.platter();
        platter.fuse = platter.fuse.map(|left| left.saturating_sub(1));
        if platter.has_blown() { Err(io::Error::other("the process is dead")) } else { Ok(platter) }
    }
}

impl Platter {
    pub fn has_blown(&self) -> bool {
        self.fuse == Some(0)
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

    /// The bytes in the files whose names end so.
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

    fn survive_sync(&mut self) -> io::Result<()> {
        if !std::mem::take(&mut self.fail_next_sync) {
            return Ok(());
        }
        trace!("disk: a sync fails");
        count(FailedSync);
        self.sync_has_failed = true;
        Err(io::Error::other("the sync has failed"))
    }

    fn note_safe_messages(&mut self) {
        for (_, &inode) in self.stable_names.iter().filter(|(name, _)| name.ends_with(".segment")) {
            for tag in self.inodes[inode].tags.drain(..) {
                self.safe_since.entry(tag).or_insert(diary::now());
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
        let platter = self.operate()?;
        let length = |inode: usize| platter.inodes[inode].cached.len() as u64;
        Ok(platter.names.iter().map(|(name, &inode)| (name.clone(), length(inode))).collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut platter = self.operate()?;
        if !platter.names.contains_key(name) {
            trace!("disk: create {name}");
            diary::add(TornTailCutOff, name.ends_with(".torn").into());
            let inode = platter.inodes.len();
            platter.inodes.push(Inode::default());
            platter.link(name, inode);
        }
        Ok(Box::new(Handle { disk: self.clone(), inode: platter.names[name] }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut platter = self.operate()?;
        trace!("disk: rename {from} to {to}");
        let inode = platter.unlink(from)?;
        platter.link(to, inode);
        diary::add(SegmentRolled, to.ends_with(".segment").into());
        diary::add(SegmentRecycled, from.ends_with(".segment").into());
        diary::add(CheckpointWritten, (to == "checkpoint").into());
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut platter = self.operate()?;
        trace!("disk: remove {name}");
        let inode = platter.unlink(name)?;
        platter.renamings.push((inode, None));
        diary::add(SegmentRemoved, name.ends_with(".segment").into());
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut platter = self.operate()?;
        platter.survive_sync()?;
        platter.renamings.clear();
        platter.stable_names = platter.names.clone();
        platter.note_safe_messages();
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        self.operate().map(|platter| Space { size: platter.capacity, free: platter.free() })
    }

    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }
}

struct Handle {
    disk: VirtualDisk,
    inode: usize,
}

impl File for Handle {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let platter = self.disk.operate()?;
        let rest = platter.inodes[self.inode].cached.get(offset as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }

    fn write_at(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        let (mut platter, offset) = (self.disk.operate()?, offset as usize);
        check!(Journal, (offset | buffer.len()).is_multiple_of(BLOCK), "a write is not in whole blocks");
        platter.grow(self.inode, offset + buffer.len())?;
        let refused = platter.copy_on_write && platter.free() == 0;
        let taken =
            if refused { &buffer[..platter.rng.usize(..buffer.len() / BLOCK) * BLOCK] } else { buffer };
        diary::digest(taken);
        let inode = &mut platter.inodes[self.inode];
        put(&mut inode.cached, offset, taken);
        inode.unsynced.push((offset, taken.to_vec()));
        diary::add(OverwriteRefused, refused.into());
        if refused { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn allocate(&self, length: u64) -> io::Result<bool> {
        self.disk.operate()?.grow(self.inode, length as usize).map(|()| true)
    }

    fn sync(&self) -> io::Result<()> {
        let platter = &mut *self.disk.operate()?;
        if let Err(error) = platter.survive_sync() {
            platter.inodes[self.inode].lose_cache(&mut platter.rng);
            return Err(error);
        }
        if !platter.skips_syncs {
            let inode = &mut platter.inodes[self.inode];
            for (offset, bytes) in inode.unsynced.drain(..) {
                put(&mut inode.stable, offset, &bytes);
                inode.tags.extend(message::tags_in(&bytes));
            }
            inode.stable.resize(inode.cached.len(), 0);
            platter.note_safe_messages();
        }
        Ok(())
    }
}
