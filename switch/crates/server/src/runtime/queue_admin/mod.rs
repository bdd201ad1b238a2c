//! The operator's desk: lists and changes what is queued or intercepted, while the switch goes on switching.
//!
//! All of it runs on the caller's thread. Workers and the journal get only short errands, and the
//! [turn](Control::take_turn) is taken for one errand at a time, so a long action holds up no other.

mod actions;
mod listing;
mod resend;
mod tally;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use matip_engine::queue_admin::{ActionLimits, ApplyError};
use matip_journal::filter::Filter;
use matip_journal::queue_scan::{Area, DeliveryId, DeliverySet, QueueScan, ScanChunk};
use matip_journal::service::JournalHandle;
use matip_record::{LinkId, SelectedEntry};

pub use self::listing::{ListedEntry, OpenedMessage};
pub use self::tally::ActionResult;
use super::control::Control;

/// The journal is also out of room while it prepares a segment, which passes.
const DISK_PATIENCE: Duration = Duration::from_secs(3);
const DISK_RETRY: Duration = Duration::from_millis(5);

/// What the operator asked for cannot be done, and nothing has changed.
#[derive(Debug, thiserror::Error)]
pub enum QueueAdminError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
}

/// The operator has stopped the action.
#[derive(Debug, thiserror::Error)]
#[error("it was stopped")]
pub struct Stopped;

/// What an action is for.
#[derive(Clone, Default)]
pub struct ActionScope {
    pub filter: Filter,
    /// No share outside these is touched.
    pub only: Option<Arc<DeliverySet>>,
    /// Whether copies may go to another link than their own.
    pub copies: bool,
}

impl ActionScope {
    fn reach(&self) -> ActionLimits {
        ActionLimits { addressees: self.filter.addressee.clone(), copies: self.copies }
    }
}

impl From<Filter> for ActionScope {
    fn from(filter: Filter) -> ActionScope {
        ActionScope { filter, ..ActionScope::default() }
    }
}

/// The order in which shares are visited. Each queue keeps its own in both.
#[derive(Clone, Copy)]
enum Order {
    ByLink { after: Option<DeliveryId> },
    ByRecord,
}

#[derive(Clone, Copy)]
pub struct QueueAdmin<'a> {
    control: &'a Control,
    journal: &'a JournalHandle,
    stop: Option<&'a AtomicBool>,
}

impl<'a> QueueAdmin<'a> {
    /// Fails if the switch has no journal.
    pub fn new(control: &'a Control) -> Result<QueueAdmin<'a>> {
        Ok(QueueAdmin { control, journal: control.journal()?, stop: None })
    }

    /// Once `stop` is set, its work ends with [`Stopped`] before the next errand.
    pub fn until(self, stop: &'a AtomicBool) -> QueueAdmin<'a> {
        QueueAdmin { stop: Some(stop), ..self }
    }

    fn go_on(&self) -> Result<(), Stopped> {
        if self.stop.is_some_and(|stop| stop.load(Relaxed)) { Err(Stopped) } else { Ok(()) }
    }

    /// The links' names, by number.
    fn names(&self) -> Vec<String> {
        self.control.topology().links().map(|(_, link)| link.name.clone()).collect()
    }

    /// A link that messages can be sent to.
    pub fn destination(&self, name: &str) -> Result<LinkId> {
        let link = LinkId::named(name, &self.names()).map_err(QueueAdminError::Invalid)?;
        if self.control.topology().link(link).config.is_none() {
            bail!(QueueAdminError::Invalid(format!("the link {name:?} is no longer in the configuration")));
        }
        Ok(link)
    }

    /// Gives `visit` the shares in the scope, a leg at a time.
    fn walk(
        &self,
        area: Area,
        ActionScope { filter, only, .. }: ActionScope,
        order: Order,
        mut visit: impl FnMut(Vec<SelectedEntry<'_>>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let wanted = filter.bind(&self.names()).map_err(QueueAdminError::Invalid)?;
        let walk = self.journal.ask(move |journal| match order {
            Order::ByLink { after } => QueueScan::begin(journal.queue_index(), area, wanted, after),
            Order::ByRecord => QueueScan::begin(journal.queue_index(), area, wanted, None).by_record(),
        })?;
        let (mut walk, mut patience) = (walk.only(only), Patience::default());
        while !walk.is_finished() {
            self.go_on()?;
            let leg;
            (leg, walk) = self.journal.ask(move |journal| (walk.next_chunk(journal), walk))?;
            let Some(leg) = leg else {
                patience.wait(ApplyError::DiskFull)?;
                continue;
            };
            patience = Patience::default();
            let leg: ScanChunk = leg.read(&**self.journal.disk())?;
            if visit(walk.selections(&leg).collect())?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// Since when something has been hindered.
#[derive(Default)]
struct Patience(Option<Instant>);

impl Patience {
    fn wait(&mut self, hindrance: ApplyError) -> Result<()> {
        match hindrance {
            // That ends by itself, in room or in the lack of it.
            ApplyError::MakingRoom => self.0 = None,
            ApplyError::DiskFull if self.0.get_or_insert_with(Instant::now).elapsed() <= DISK_PATIENCE => {}
            _ => bail!(hindrance),
        }
        std::thread::sleep(DISK_RETRY);
        Ok(())
    }
}
