//! The operator's desk: lists and changes what is queued or intercepted, while the switch goes on switching.
//!
//! All of it runs on the caller's thread. Workers and the journal get only short errands, and the
//! [turn](Control::take_turn) is taken for one errand at a time, so a long action holds up no other.

mod actions;
mod listing;
mod tally;

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub use self::listing::{Entry, Opened};
pub use self::tally::Tally;
use super::control::Control;
use crate::engine::LinkId;
use crate::engine::desk::{Hindrance, Pick};
use crate::journal::filter::Filter;
use crate::journal::service::Handle;
use crate::journal::walk::{Area, Cursor, Leg, Walk};

/// The journal is also out of room while it prepares a segment, which passes.
const DISK_PATIENCE: Duration = Duration::from_secs(3);
const DISK_RETRY: Duration = Duration::from_millis(5);

/// What the operator asked for cannot be done, and nothing has changed.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
}

pub struct Desk<'a> {
    control: &'a Control,
    journal: &'a Handle,
}

impl<'a> Desk<'a> {
    /// Fails if the switch has no journal.
    pub fn new(control: &'a Control) -> Result<Desk<'a>> {
        Ok(Desk { control, journal: control.journal()? })
    }

    /// The links' names, by number.
    fn names(&self) -> Vec<String> {
        self.control.topology().links().map(|(_, link)| link.name.clone()).collect()
    }

    /// A link that messages can be sent to.
    pub fn destination(&self, name: &str) -> Result<LinkId> {
        let link = LinkId::named(name, &self.names()).map_err(Refusal::Invalid)?;
        if self.control.topology().link(link).terms.is_none() {
            bail!(Refusal::Invalid(format!("the link {name:?} is no longer in the configuration")));
        }
        Ok(link)
    }

    /// Gives `visit` the shares that fit the filter, a leg at a time.
    fn walk(
        &self,
        area: Area,
        filter: Filter,
        after: Option<Cursor>,
        mut visit: impl FnMut(&[Pick<'_>]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let wanted = filter.bind(&self.names()).map_err(Refusal::Invalid)?;
        let mut walk = self.journal.ask(move |journal| Walk::begin(journal.ledger(), area, wanted, after))?;
        let mut patience = Patience::default();
        while !walk.is_over() {
            let leg;
            (leg, walk) = self.journal.ask(move |journal| (walk.next_leg(journal), walk))?;
            let Some(leg) = leg else {
                patience.wait(Hindrance::DiskFull)?;
                continue;
            };
            patience = Patience::default();
            let leg: Leg = leg.read(&**self.journal.disk())?;
            if visit(&Vec::from_iter(walk.picks(&leg)))?.is_break() {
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
    fn wait(&mut self, hindrance: Hindrance) -> Result<()> {
        if hindrance != Hindrance::DiskFull
            || self.0.get_or_insert_with(Instant::now).elapsed() > DISK_PATIENCE
        {
            bail!(hindrance);
        }
        std::thread::sleep(DISK_RETRY);
        Ok(())
    }
}
