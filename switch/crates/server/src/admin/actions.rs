//! Tracks actions on messages: the running ones, so that a client can stop them, and the latest dry runs, so that a
//! later action can be limited to what its dry run counted.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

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

/// The stop flags of the running actions, by the handle that their client chose. An action runs while it holds its flag.
#[derive(Default)]
pub struct RunningActions(Mutex<HashMap<String, Weak<AtomicBool>>>);

impl RunningActions {
    /// Returns a new action's stop flag, which becomes true when a client asks the action to stop.
    pub fn register(&self, handle: Option<String>) -> Result<Arc<AtomicBool>> {
        let stop = Arc::default();
        let Some(handle) = handle else { return Ok(stop) };
        let is_plain = handle.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || !(1..=LONGEST_HANDLE).contains(&handle.len()) {
            let rule = format!("a `handle` is 1 to {LONGEST_HANDLE} letters, digits, - or _");
            return Err(Error::invalid(rule));
        }
        let mut running = self.0.lock();
        running.retain(|_, stop| stop.strong_count() > 0);
        if running.contains_key(&handle) {
            return Err(Error::conflict("an action with this `handle` is running"));
        }
        running.insert(handle, Arc::downgrade(&stop));
        Ok(stop)
    }

    pub fn stop(&self, handle: &str) -> Result<()> {
        let found = self.0.lock().get(handle).and_then(Weak::upgrade).map(|stop| stop.store(true, Relaxed));
        found.ok_or_else(|| Error::not_found("no action with this handle is running"))
    }
}
