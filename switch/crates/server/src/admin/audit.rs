//! The audit log, in a few rotating files. Each action writes two synced lines of JSON with the same number, one before
//! it starts and one after it ends, so that even an action that a crash interrupted is on record.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use matip_common::limits;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::{error, info};

use super::files::{self, DataFiles};

/// Fields that hold passenger data or a secret. Their values are left out, at any depth.
const REDACTED: [&str; 2] = ["text", "token"];
/// How many items of each list are kept when a request or a response is too long for the log.
const KEPT_ITEMS: usize = 50;

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct AuditEntry {
    /// Entries are numbered consecutively.
    pub number: u64,
    #[schema(value_type = String, format = DateTime)]
    pub time: jiff::Timestamp,
    /// The name of the token, or `signal`.
    pub by: String,
    pub action: String,
    pub request: Value,
    pub outcome: AuditOutcome,
    /// Whether the action is still running. An action that is `begun` but not running was interrupted by a crash.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub running: bool,
    /// The response, if the action succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Value>,
    /// The error, if the action failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AuditOutcome {
    /// The action is running, or the switch ended before the action did.
    Begun,
    Done,
    Failed,
}

pub struct Audit {
    files: Option<Arc<DataFiles>>,
    /// The last entry's number, once it has been looked up. This lock also serialises writes to the files.
    last: Mutex<Option<u64>>,
    /// The numbers of the running actions.
    running: Mutex<BTreeSet<u64>>,
    /// For each kind of action since start-up, whether the last one failed.
    pub(super) last_failed: Mutex<BTreeMap<String, bool>>,
    /// The number of lines that could not be written, and went to the ordinary log instead.
    pub unwritten: AtomicU64,
}

impl Audit {
    pub fn new(files: Option<Arc<DataFiles>>) -> Audit {
        let (running, last_failed) = Default::default();
        Audit { files, last: None.into(), running, last_failed, unwritten: 0.into() }
    }

    /// Records the start of an action, and returns once the line is on disk.
    pub fn begin(&self, by: &str, action: &str, request: &impl Serialize) -> AuditEntry {
        let mut last = self.last.lock();
        let before = last.unwrap_or_else(|| {
            self.read(1, |_| true).ok().and_then(|newest| Some(newest.first()?.number)).unwrap_or(0)
        });
        let entry = AuditEntry {
            number: *last.insert(before.saturating_add(1)),
            time: matip_common::time::Timestamp::now().into(),
            by: by.into(),
            action: action.into(),
            request: for_log(request),
            outcome: AuditOutcome::Begun,
            running: false,
            answer: None,
            error: None,
        };
        self.running.lock().insert(entry.number);
        self.write(&entry);
        entry
    }

    pub fn finish(&self, mut entry: AuditEntry, outcome: Result<&impl Serialize, impl Display>) {
        let failed = outcome.is_err();
        entry.outcome = if failed { AuditOutcome::Failed } else { AuditOutcome::Done };
        match outcome {
            Ok(answer) => entry.answer = Some(for_log(answer)),
            Err(error) => entry.error = Some(shortened(format!("{error:#}"))),
        }
        info!(by = entry.by, action = entry.action, failed, "operator's action");
        self.last_failed.lock().insert(entry.action.clone(), failed);
        let _files = self.last.lock();
        self.write(&entry);
        self.running.lock().remove(&entry.number);
    }

    /// Appends an entry, or sends it to the ordinary log on failure: a full disk must not keep an operator from making
    /// room.
    fn write(&self, entry: &AuditEntry) {
        let line = serde_json::to_string(entry).expect("plain data");
        if let Err(cause) = self.append(&line) {
            self.unwritten.fetch_add(1, Relaxed);
            error!(entry = line, "cannot write the audit log: {cause:#}");
        }
    }

    fn append(&self, line: &str) -> Result<()> {
        let files = self.files.as_ref().context("the data directory cannot be used")?;
        if fs::metadata(path(files, 0)).is_ok_and(|file| file.len() >= limits::AUDIT_FILE_BYTES) {
            for age in (1..limits::AUDIT_FILES).rev() {
                unless_missing(fs::rename(path(files, age - 1), path(files, age)))?;
            }
        }
        let mut file = files::private().read(true).append(true).open(path(files, 0))?;
        let (length, mut last_byte) = (file.metadata()?.len(), [b'\n']);
        file.read_at(&mut last_byte, length.saturating_sub(1))?;
        // A crash or a full disk may have left the last line incomplete. This line must not be joined to it.
        let start = if last_byte == *b"\n" { "" } else { "\n" };
        file.write_all(format!("{start}{line}\n").as_bytes())?;
        file.sync_data()?;
        if length == 0 {
            files.sync()?;
        }
        Ok(())
    }

    /// Up to `count` entries, newest first.
    pub fn newest(&self, count: usize, wanted: impl Fn(&AuditEntry) -> bool) -> Result<Vec<AuditEntry>> {
        // An action may begin or end while the files are read.
        let before = self.running.lock().clone();
        let mut entries = self.read(count, wanted)?;
        let after = self.running.lock();
        for entry in entries.iter_mut().filter(|entry| entry.outcome == AuditOutcome::Begun) {
            entry.running = before.contains(&entry.number) || after.contains(&entry.number);
        }
        Ok(entries)
    }

    fn read(&self, count: usize, wanted: impl Fn(&AuditEntry) -> bool) -> Result<Vec<AuditEntry>> {
        let (Some(files), mut found) = (&self.files, Vec::<AuditEntry>::new()) else { return Ok(Vec::new()) };
        // Reading backwards meets an action's end before its start. Only the starts are in order, so each end waits
        // here for its start.
        let mut ended = HashMap::new();
        for path in (0..limits::AUDIT_FILES).map(|age| path(files, age)) {
            let bytes =
                unless_missing(fs::read(&path)).with_context(|| format!("cannot read {}", path.display()))?;
            // If the files rotate during this loop, one is read twice. Entries that were already seen are skipped.
            let oldest = found.last().map(|entry| entry.number);
            let lines = bytes.rsplit(|&byte| byte == b'\n');
            let entries = lines.filter_map(|line| serde_json::from_slice::<AuditEntry>(line).ok());
            let entries = entries.filter(|entry| oldest.is_none_or(|oldest| entry.number < oldest));
            let entries = entries.filter(&wanted).filter_map(|entry| match entry.outcome {
                AuditOutcome::Begun => Some(ended.remove(&entry.number).unwrap_or(entry)),
                _ => ended.insert(entry.number, entry).and(None),
            });
            found.extend(entries.take(count - found.len()));
            if found.len() == count {
                break;
            }
        }
        Ok(found)
    }
}

fn path(files: &DataFiles, age: usize) -> PathBuf {
    if age == 0 { files.path("audit.log") } else { files.path(&format!("audit.log.{age}")) }
}

fn unless_missing<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

fn for_log(value: &impl Serialize) -> Value {
    let mut value = serde_json::to_value(value).unwrap_or_default();
    redact(&mut value);
    let is_too_long = |value: &Value| value.to_string().len() > limits::AUDIT_FIELD_BYTES;
    if is_too_long(&value) {
        shorten_lists(&mut value);
    }
    if is_too_long(&value) { shortened(value.to_string()).into() } else { value }
}

fn shorten_lists(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(shorten_lists),
        Value::Array(items) if items.len() > KEPT_ITEMS => {
            let more = items.len() - KEPT_ITEMS;
            items.splice(KEPT_ITEMS.., [format!("and {more} more").into()]);
        }
        _ => {}
    }
}

fn redact(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for (name, field) in fields {
                if REDACTED.contains(&name.as_str()) { *field = "(withheld)".into() } else { redact(field) }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(redact),
        _ => {}
    }
}

fn shortened(mut text: String) -> String {
    if text.len() > limits::AUDIT_FIELD_BYTES {
        text.replace_range(text.floor_char_boundary(limits::AUDIT_FIELD_BYTES).., "...");
    }
    text
}
