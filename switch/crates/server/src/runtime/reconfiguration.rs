//! Changes a running switch: another configuration, or an operator's orders for a link.
//!
//! Either makes a new topology. It is built here, on the caller's thread, and the old one is freed here too.

use parking_lot::MutexGuard;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use matip_common::limits;
use matip_config::Config;
use matip_engine::{Reconfiguration, ReconfigurationStep, Topology};
use matip_record::log::StoredState;
use matip_record::{AdminState, DeliveryMode, LinkId, WorkerId};
use tracing::info;

use super::control::Control;
use super::network::Network;

/// Before a worker is asked again whether it has finished a step.
const FIRST_PAUSE: Duration = Duration::from_micros(100);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NoSuchLink(String),
    /// Nothing has changed.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

/// What the workers run on.
#[derive(Clone)]
pub struct RunningConfig {
    pub config: Arc<Config>,
    pub topology: Arc<Topology>,
    /// The links, by number. After a changeover that failed, the journal may know more than the topology does.
    names: Vec<String>,
    /// Whether another node of a cluster does the work.
    pub standby: bool,
}

impl RunningConfig {
    pub fn new(
        config: Arc<Config>,
        stored: &StoredState,
        network: &Network,
        workers: usize,
    ) -> Result<RunningConfig> {
        let topology = Topology::new(&config, stored, workers, network.can_dial());
        check_homes(&topology, network)?;
        Ok(RunningConfig {
            config,
            topology: topology.into(),
            names: stored.links.clone(),
            standby: stored.standby,
        })
    }

    /// The links by number under another configuration, unless a reload cannot take that.
    fn names_for(&self, config: &Config) -> Result<Vec<String>> {
        let (old, topology, mut names) = (&self.config, &self.topology, self.names.clone());
        if let keys @ [_, ..] = &old.restart_keys(config)[..] {
            return Err(Error::Refused(format!("a change of `{}` needs a restart", keys.join("`, `"))));
        }
        let configured: HashSet<&str> = config.links.iter().map(|link| link.name.as_str()).collect();
        for (link, target) in
            topology.links().filter_map(|(_, link)| Some((link, link.admin_state.diverted_to()?)))
        {
            let target = topology.link(target);
            if target.config.is_some() && !configured.contains(target.name.as_str()) {
                let (link, target) = (&link.name, &target.name);
                return Err(Error::Refused(format!(
                    "link `{link}` is diverted to `{target}`; release it before `{target}` is removed"
                )));
            }
        }
        let known: HashSet<String> = names.iter().cloned().collect();
        names.extend(
            config.links.iter().map(|link| &link.name).filter(|name| !known.contains(*name)).cloned(),
        );
        Ok(names)
    }
}

fn check_homes(topology: &Topology, network: &Network) -> Result<()> {
    let stranded = topology.links().find(|(_, link)| {
        link.config
            .as_ref()
            .and_then(|terms| terms.via)
            .is_some_and(|via| !network.can_dial()(link.owner, via))
    });
    stranded.map_or(Ok(()), |(_, link)| {
        Err(Error::Refused(format!(
            "link `{}` shares a worker with the links that `alternate` or a diversion ties it to, and no worker can \
             dial for them all; give their interfaces a core in common",
            link.name
        )))
    })
}

/// An operator's word for a link.
#[derive(Clone, Copy)]
pub enum LinkCommand<'a> {
    HoldDelivery,
    HoldIntake,
    Divert(&'a str),
    Release,
}

impl Control {
    /// Returns the links that went to another worker, and so lost their sessions.
    pub fn reconfigure(&self, config: Config, _turn: &MutexGuard<'_, ()>) -> Result<Vec<String>> {
        let names = self.current().names_for(&config)?;

        // A peer that is no longer allowed has to be heard until its session has closed.
        let config = Arc::new(config);
        let widened = self.network().also_allow(&config);
        let moved = widened.map_err(Error::from).and_then(|()| self.change(config, names, &[]));
        let config = self.config();
        let settled = self.settle_network(&config);
        moved.and_then(|moved| settled.map(|()| moved))
    }

    /// Answers as [`Control::reconfigure`] would, and changes nothing.
    pub fn dry_run(&self, current: &RunningConfig, config: &Config) -> Result<Vec<String>> {
        let (.., moved) = self.prepare(current.topology.clone(), config, &current.names_for(config)?, &[])?;
        Ok(moved)
    }

    fn settle_network(&self, config: &Config) -> Result<()> {
        self.health.reconfigure(config);
        let allowed = self.network().allow_only(config)?;
        for worker in self.workers() {
            let (doors, allowed) = (self.network().doors(worker.index(), config), allowed.clone());
            self.ask(worker, move |_, switchboard| {
                switchboard.set_doors(doors);
                switchboard.backends.iter_mut().for_each(|backend| backend.set_allowed(&allowed));
            })?;
        }
        Ok(())
    }

    /// Returns the link's orders as they now stand, and the links that lost their sessions.
    pub fn command_link(&self, name: &str, order: LinkCommand<'_>) -> Result<(AdminState, Vec<String>)> {
        let _turn = self.lock_changes();
        let RunningConfig { config, topology, names, standby } = self.current();
        if standby {
            return Err(Error::Refused("this node no longer leads its cluster".into()));
        }
        let link = find_link(&topology, name)?;
        let old = topology.link(link).admin_state;
        let orders = match order {
            LinkCommand::HoldDelivery => AdminState { delivery_mode: DeliveryMode::Held, ..old },
            LinkCommand::HoldIntake => AdminState { intake_held: true, ..old },
            LinkCommand::Release => AdminState::default(),
            LinkCommand::Divert(target) => {
                let target = find_link(&topology, target)?;
                check_diversion(&topology, link, target).map_err(Error::Refused)?;
                AdminState { delivery_mode: DeliveryMode::Diverted(target), ..old }
            }
        };
        if orders == old {
            // There is nothing to record, but the record that takes back an order that failed may have yet to commit.
            self.commit(Reconfiguration::RECORDER, |_| ())
                .map_err(|_| self.explain_delay(ReconfigurationStep::Commit))?;
        }
        Ok((orders, self.change(config, names, &[(link, orders)])?))
    }

    /// Starts to close the link's sessions, and returns how many there are.
    pub fn close_sessions(&self, name: &str) -> Result<usize> {
        let link = find_link(&self.topology(), name)?;
        let close = |worker| self.ask(worker, move |engine, _| engine.close_sessions(link));
        Ok(self.workers().map(close).sum::<anyhow::Result<_>>()?)
    }

    /// The next topology, the way there, and the links that go to another worker on it.
    fn prepare(
        &self,
        old: Arc<Topology>,
        config: &Config,
        names: &[String],
        orders: &[(LinkId, AdminState)],
    ) -> Result<(Arc<Topology>, Arc<Reconfiguration>, Vec<String>)> {
        let can_dial = self.network().can_dial();
        let topology = Arc::new(old.successor(config, names, orders, can_dial));
        check_homes(&topology, &self.network())?;
        let changeover = Reconfiguration::new(old, topology.clone());
        let moved = changeover.moving().map(|link| topology.link(link).name.clone()).collect();
        Ok((topology, changeover, moved))
    }

    fn change(
        &self,
        config: Arc<Config>,
        names: Vec<String>,
        orders: &[(LinkId, AdminState)],
    ) -> Result<Vec<String>> {
        let (topology, changeover, moved) = self.prepare(self.topology(), &config, &names, orders)?;
        self.set_current(RunningConfig { names: names.clone(), ..self.current() });
        let mut deadline = Some(Instant::now() + limits::RECONFIGURATION_DEADLINE);
        for step in changeover.steps() {
            match step {
                // There is no way back from these.
                ReconfigurationStep::Migrate | ReconfigurationStep::Install => deadline = None,
                // The log has to know the links before any of them is heard from.
                ReconfigurationStep::Resume => self.set_current(RunningConfig {
                    config: config.clone(),
                    topology: topology.clone(),
                    names: names.clone(),
                    ..self.current()
                }),
                _ => {}
            }
            if !self.complete(&changeover, step, deadline) {
                self.complete(
                    &changeover,
                    ReconfigurationStep::Resume,
                    Some(Instant::now() + limits::RECONFIGURATION_DEADLINE),
                );
                return Err(self.explain_delay(step).into());
            }
        }
        Ok(moved)
    }

    /// Has every worker take a step, until all have finished it. Returns whether they have in time.
    fn complete(
        &self,
        changeover: &Arc<Reconfiguration>,
        step: ReconfigurationStep,
        deadline: Option<Instant>,
    ) -> bool {
        let mut behind: Vec<WorkerId> = self.workers().collect();
        let mut pause = FIRST_PAUSE;
        loop {
            let ask = |&worker| {
                let changeover = changeover.clone();
                self.begin(worker, move |engine, _| engine.reconfigure(&changeover, step))
            };
            let mut answers = behind.iter().map(ask).collect::<Vec<_>>().into_iter();
            let left = || {
                deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
            };
            behind.retain(|_| {
                !answers.next().and_then(|answer| answer.ok()?.recv_timeout(left()).ok()).unwrap_or(false)
            });
            if behind.is_empty() || left().is_zero() || self.has_no_workers() {
                return behind.is_empty();
            }
            if step == ReconfigurationStep::Drain && pause == FIRST_PAUSE {
                info!("closing sessions that the change affects");
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(if step == ReconfigurationStep::Drain {
                20
            } else {
                1
            }));
        }
    }

    fn explain_delay(&self, step: ReconfigurationStep) -> anyhow::Error {
        match step {
            _ if self.has_no_workers() => anyhow!("this node has just stopped serving; try again"),
            ReconfigurationStep::Drain => anyhow!(
                "nothing has changed: a link that has to go to another worker still has messages unacknowledged on the \
                 sessions of its alternate; end those with `matip link close`, and try again"
            ),
            ReconfigurationStep::Commit => {
                anyhow!(
                    "the journal has not committed in time, so the change is called off; try again once the disk answers"
                )
            }
            _ => anyhow!("a worker does not answer"),
        }
    }
}

pub fn find_link(topology: &Topology, name: &str) -> Result<LinkId> {
    let found = topology.links().find(|(_, link)| link.name == name);
    found.map(|(id, _)| id).ok_or_else(|| {
        Error::NoSuchLink(LinkId::unknown(name, topology.links().map(|(_, link)| &*link.name)))
    })
}

/// A diversion goes one step, so that an operator always sees whose sessions carry a link.
fn check_diversion(topology: &Topology, link: LinkId, target: LinkId) -> std::result::Result<(), String> {
    let name = |link| &topology.link(link).name;
    let (from, to) = (name(link), name(target));
    if link == target {
        Err("a link cannot be diverted to itself".into())
    } else if topology.link(target).config.is_none() {
        Err(format!("link `{to}` is parked: it is no longer in the configuration"))
    } else if let Some(further) = topology.link(target).admin_state.diverted_to() {
        Err(format!("link `{to}` is itself diverted to `{}`; release it first", name(further)))
    } else if let Some((_, ward)) =
        topology.links().find(|(_, other)| other.admin_state.diverted_to() == Some(link))
    {
        Err(format!("link `{}` is diverted to `{from}`; release it or divert it to `{to}` first", ward.name))
    } else {
        Ok(())
    }
}
