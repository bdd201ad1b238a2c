//! Tracks actions on messages: the running ones, so that a client can stop them, and the latest dry runs, so that a
//! later action can be limited to what its dry run counted.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use matip_common::limits;
use matip_journal::DeliverySet;
use matip_journal::filter::Filter;
use parking_lot::Mutex;

use super::{Error, Result};

const LONGEST_HANDLE: usize = 64;

/// The deliveries that a dry run would have changed.
#[derive(Clone)]
pub struct Preview {
    pub action: &'static str,
    /// The dry run's filter, with ages such as `2h` resolved to absolute times.
    pub filter: Filter,
    pub deliveries: Arc<DeliverySet>,
}

#[derive(Default)]
pub struct Previews(Mutex<VecDeque<(String, Preview)>>);

impl Previews {
    /// Stores a preview and returns its name. The name is random, so another switch or a later run cannot mistake it
    /// for one of its own.
    pub fn keep(&self, preview: Preview) -> String {
        let (name, mut kept) = (format!("{:016x}", fastrand::u64(..)), self.0.lock());
        let mut bytes: usize = kept.iter().map(|(_, preview)| preview.deliveries.bytes()).sum();
        while (kept.len() >= limits::PREVIEWS || bytes > limits::PREVIEW_BYTES)
            && let Some((_, oldest)) = kept.pop_front()
        {
            bytes -= oldest.deliveries.bytes();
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

/// The stop flags of the running actions, by the handle that their client chose.
#[derive(Clone, Default)]
pub struct RunningActions(Arc<Mutex<HashMap<String, Arc<AtomicBool>>>>);

/// Keeps an action registered under its handle, and unregisters it when dropped.
pub struct RunningAction {
    running: RunningActions,
    handle: Option<String>,
    stop: Arc<AtomicBool>,
}

impl RunningAction {
    /// Becomes true when a client asks the action to stop.
    pub fn stop_flag(&self) -> &AtomicBool {
        &self.stop
    }
}

impl RunningActions {
    pub fn register(&self, handle: Option<String>) -> Result<RunningAction> {
        let stop = Arc::<AtomicBool>::default();
        if let Some(handle) = &handle {
            let is_plain = handle.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            if !is_plain || !(1..=LONGEST_HANDLE).contains(&handle.len()) {
                let rule = format!("a `handle` is 1 to {LONGEST_HANDLE} letters, digits, - or _");
                return Err(Error::invalid(rule));
            }
            match self.0.lock().entry(handle.clone()) {
                Entry::Occupied(_) => {
                    return Err(Error::conflict("an action with this `handle` is running"));
                }
                Entry::Vacant(place) => place.insert(stop.clone()),
            };
        }
        Ok(RunningAction { running: self.clone(), handle, stop })
    }

    pub fn stop(&self, handle: &str) -> Result<()> {
        let found = self.0.lock().get(handle).map(|stop| stop.store(true, Relaxed));
        found.ok_or_else(|| Error::not_found("no action with this handle is running"))
    }
}

impl Drop for RunningAction {
    fn drop(&mut self) {
        self.handle.iter().for_each(|handle| drop(self.running.0.lock().remove(handle)));
    }
}
