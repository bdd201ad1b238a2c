//! Alternates: a link that has been down for long enough lends its parcels to another link's sessions.
//!
//! Nothing moves between queues. A share keeps its position and its horizon, and is settled in its own
//! link's name, so the journal knows nothing of this, and no share can wander from link to link. All that
//! it takes is that both links have the same home.

use std::collections::VecDeque;

use super::connections::Connections;
use super::context::Context;
use super::link::Link;
use super::links::{Links, at_home};
use super::parcel::{Depot, Parcel};
use super::record::{self, Fate, Message};
use super::{Counter, Event, LinkId, Reason, SessionId};
use crate::config;
use crate::time::Time;
use crate::wire::Priority;

/// The state of a link that has an alternate, is one, or both.
#[derive(Default)]
pub struct Kin {
    pub alternate: Option<LinkId>,
    /// Since when it has had no session.
    down_since: Option<Time>,
    /// Whether its parcels go to the alternate now.
    pub diverted: bool,
    /// Its parcels that the alternate's sessions hold.
    pub away: usize,
    /// The links whose alternate it is.
    pub wards: Vec<LinkId>,
    /// Whether they know it to have a session.
    up: bool,
    /// The links that have something for its sessions, itself included, in the order of their turns.
    line: VecDeque<LinkId>,
}

/// The sets of links that alternates tie to one home, as places in the configuration.
pub fn families(links: &[config::Link]) -> Vec<Vec<usize>> {
    let mut neighbours = vec![Vec::new(); links.len()];
    for (link, alternate) in
        links.iter().enumerate().filter_map(|(place, link)| Some((place, link.alternate?)))
    {
        neighbours[link].push(alternate);
        neighbours[alternate].push(link);
    }
    let family = |first: usize| {
        let (mut members, mut unvisited) = (Vec::new(), vec![first]);
        while let Some(link) = unvisited.pop() {
            if !neighbours[link].is_empty() {
                members.push(link);
                unvisited.append(&mut neighbours[link]);
            }
        }
        members
    };
    (0..links.len()).map(family).filter(|members| !members.is_empty()).collect()
}

impl Link {
    /// From here on its parcels go through the queue, to take their turn with those of its kin.
    pub fn kin(&mut self) -> &mut Kin {
        (self.settles_singly, self.longest_to_pass) = (true, 0);
        self.kin.get_or_insert_default()
    }

    /// The alternate, if the link has been down for long enough.
    fn alternate_due(&mut self, cx: &mut Context) -> Option<LinkId> {
        let (down, patience) = (self.seats.is_empty(), self.terms.alternate_after);
        let kin = self.kin();
        let alternate = kin.alternate?;
        kin.down_since = down.then(|| kin.down_since.unwrap_or(cx.now));
        let due = kin.down_since? + patience;
        if cx.now < due {
            cx.link_timers.wake_by(self.id.index(), due);
            return None;
        }
        Some(alternate)
    }

    /// Gives a parcel the bytes that `carrier` is to get, which is this link or its alternate.
    #[inline(never)]
    pub fn render_for(
        &self,
        carrier: &Link,
        parcel: &mut Parcel,
        depot: &mut Depot,
        cx: &mut Context,
    ) -> Result<(), Fate> {
        let diverted = carrier.id != self.id;
        if diverted && carrier.terms.short_blocks && !self.terms.short_blocks {
            // The router let it leave as it came only because this link takes no short block.
            record::shares_mut(&mut parcel.record).for_each(|mut share| share.rewrite());
        }
        let message = Message::parse(&parcel.record).expect("a link with an alternate keeps its records");
        let (router, source) = (&cx.topology.router, message.source());
        let loops = if parcel.copy {
            router.leads_back(source, carrier.id)
        } else {
            router.loops(source, carrier.id)
        };
        // What is on its way back to its own link is a service message, or has `hairpin` to thank.
        if diverted && loops && source != self.id {
            return Err(Fate::Intercepted(Reason::Loop));
        }
        if std::mem::replace(&mut parcel.diverted, diverted) != diverted {
            let share =
                message.shares().find(|share| share.link() == self.id).expect("the parcel is of a share");
            let mut fresh = carrier.pack(&message, &share, parcel.position, depot, cx);
            std::mem::swap(&mut parcel.payload, &mut fresh.payload);
            depot.give_back(fresh);
        }
        Ok(())
    }
}

impl Links {
    /// Dispatches a link that has an alternate or is one, and with it all who use the same sessions.
    #[inline(never)]
    pub fn dispatch_kin(&mut self, id: LinkId, connections: &mut Connections, cx: &mut Context) {
        self.tell_wards(id);
        let carrier = self.choose_carrier(id, cx);
        at_home(&mut self.links, id).dispatch(&mut self.depot, connections, cx);

        let mut line = std::mem::take(&mut at_home(&mut self.links, carrier).kin().line);
        if !line.contains(&id) {
            line.push_back(id);
        }
        line.retain(|&member| {
            let link = at_home(&mut self.links, member);
            link.has_backlog() && (member == carrier || (link.kin().diverted && link.seats.is_empty()))
        });
        if !cx.stopping {
            self.take_turns(carrier, &mut line, connections, cx);
        }
        for &member in &line {
            at_home(&mut self.links, member).dispatch(&mut self.depot, connections, cx);
        }
        at_home(&mut self.links, carrier).kin().line = line;
    }

    fn tell_wards(&mut self, id: LinkId) {
        let link = at_home(&mut self.links, id);
        let up = !link.seats.is_empty();
        if std::mem::replace(&mut link.kin().up, up) != up {
            for ward in link.kin().wards.clone() {
                self.stir(ward);
            }
        }
    }

    /// The link whose sessions serve this one now. An alternate's own alternate is never among them.
    fn choose_carrier(&mut self, id: LinkId, cx: &mut Context) -> LinkId {
        let due = at_home(&mut self.links, id).alternate_due(cx);
        let carrier = due.filter(|&alternate| !at_home(&mut self.links, alternate).seats.is_empty());
        let (kin, diverted) = (at_home(&mut self.links, id).kin(), carrier.is_some());
        if let Some(alternate) = kin.alternate
            && std::mem::replace(&mut kin.diverted, diverted) != diverted
        {
            cx.counters.add(Counter::Diversions, diverted.into());
            cx.events.push(Event::Diversion { link: id, alternate, begins: diverted });
            // Its lower priorities may have been waiting for this link's.
            self.stir(alternate);
        }
        carrier.unwrap_or(id)
    }

    /// A lower priority waits for every higher one of the whole line. Whoever lent first goes to the back.
    fn take_turns(
        &mut self,
        carrier: LinkId,
        line: &mut VecDeque<LinkId>,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        for index in 0..Priority::ALL.len() {
            let (mut first, mut waiting) = (None, false);
            for (place, &member) in line.iter().enumerate() {
                let (link, alternate) = match self.links.get_disjoint_mut([member.index(), carrier.index()]) {
                    Ok([Some(link), alternate]) => (&mut **link, alternate.as_deref_mut()),
                    _ => (at_home(&mut self.links, carrier), None),
                };
                let before = link.queues[index].head.len();
                link.lend(index, alternate, &mut self.depot, connections, cx);
                let queue = &link.queues[index];
                first = first.or((queue.head.len() < before).then_some(place));
                waiting |= !queue.head.is_empty() || queue.has_spilled();
            }
            if let Some(member) = first.and_then(|place| line.remove(place)) {
                line.push_back(member);
            }
            if waiting {
                break;
            }
        }
    }

    /// Frees the room that a parcel took on a session of its link, or of the alternate. Returns whether
    /// it was the alternate's.
    pub fn take_back(&mut self, session: SessionId, parcel: &Parcel, cx: &mut Context) -> bool {
        let link = self.stir(parcel.queue.link).0;
        let away = link.kin.as_deref_mut().filter(|_| parcel.diverted);
        let Some((alternate, kin)) = away.and_then(|kin| Some((kin.alternate?, kin))) else {
            link.seats.take_back_one(session, parcel, cx);
            return false;
        };
        kin.away -= 1;
        self.review(alternate).seats.take_back_one(session, parcel, cx);
        true
    }
}
