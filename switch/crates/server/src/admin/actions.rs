//! What the server remembers of actions on messages: which are under way, so that they can be stopped, and what the
//! latest dry runs counted, so that an action can keep to that.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use matip_common::limits;
use matip_journal::filter::Filter;
use matip_journal::queue_scan::DeliverySet;
use parking_lot::Mutex;

use super::{Error, Result};

const LONGEST_HANDLE: usize = 64;

/// What a dry run would have changed.
#[derive(Clone)]
pub struct Preview {
    pub action: &'static str,
    /// Its ages have become times.
    pub filter: Filter,
    pub shares: Arc<DeliverySet>,
}

#[derive(Default)]
pub struct Previews(Mutex<VecDeque<(String, Preview)>>);

impl Previews {
    /// Returns its name, which is random so that no other switch, and no later run of this one, knows it.
    pub fn keep(&self, preview: Preview) -> String {
        let (name, mut kept) = (format!("{:016x}", fastrand::u64(..)), self.0.lock());
        let mut bytes: usize = kept.iter().map(|(_, preview)| preview.shares.bytes()).sum();
        while (kept.len() >= limits::PREVIEWS || bytes > limits::PREVIEW_BYTES)
            && let Some((_, oldest)) = kept.pop_front()
        {
            bytes -= oldest.shares.bytes();
        }
        kept.push_back((name.clone(), preview));
        name
    }

    pub fn find(&self, name: &str) -> Result<Preview> {
        let kept = self.0.lock();
        let found = kept.iter().find(|(own, _)| own.eq_ignore_ascii_case(name.trim()));
        found.map(|(_, preview)| preview.clone()).ok_or_else(|| {
            Error::conflict("this switch does not know that preview, or no longer does; repeat the dry run")
        })
    }
}

/// The actions under way that their clients gave a handle.
#[derive(Clone, Default)]
pub struct Running(Arc<Mutex<HashMap<String, Arc<AtomicBool>>>>);

/// An action can be stopped for as long as this lives.
pub struct Stoppable {
    running: Running,
    handle: Option<String>,
    stop: Arc<AtomicBool>,
}

impl Stoppable {
    /// It is set once the action is to stop.
    pub fn stop(&self) -> &AtomicBool {
        &self.stop
    }
}

impl Running {
    pub fn enter(&self, handle: Option<String>) -> Result<Stoppable> {
        let stop = Arc::<AtomicBool>::default();
        if let Some(handle) = &handle {
            let is_plain = handle.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            if !is_plain || !(1..=LONGEST_HANDLE).contains(&handle.len()) {
                return Err(Error::invalid(format!(
                    "a `handle` is 1 to {LONGEST_HANDLE} letters, digits, - or _"
                )));
            }
            match self.0.lock().entry(handle.clone()) {
                Entry::Occupied(_) => {
                    return Err(Error::conflict("an action with this `handle` is under way"));
                }
                Entry::Vacant(place) => place.insert(stop.clone()),
            };
        }
        Ok(Stoppable { running: self.clone(), handle, stop })
    }

    pub fn stop(&self, handle: &str) -> Result<()> {
        let found = self.0.lock().get(handle).map(|stop| stop.store(true, Relaxed));
        found.ok_or_else(|| Error::not_found("no action with this handle is under way"))
    }
}

impl Drop for Stoppable {
    fn drop(&mut self) {
        self.handle.iter().for_each(|handle| drop(self.running.0.lock().remove(handle)));
    }
}
