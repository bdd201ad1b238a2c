//! How the links of one worker come to match a topology, at start-up and in a changeover.

use matip_record::LinkId;
use matip_record::log::StoredState;

use super::{Links, at_home};
use crate::changeover::Reconfiguration;
use crate::context::Context;
use crate::link::Link;

impl Links {
    pub fn new(stored: &StoredState, seed: u64, cx: &mut Context) -> Links {
        let mut links = Links { seed, ..Links::default() };
        links.fit(cx);
        for stored in &stored.queues {
            if let Some(link) = &mut links.links[stored.queue.link.index()] {
                link.recover(stored);
            }
        }
        links
    }

    fn here(&self) -> impl Iterator<Item = &Link> {
        self.links.iter().flatten().map(|link| &**link)
    }

    pub fn is_here(&self, id: LinkId) -> bool {
        self.links.get(id.index()).is_some_and(Option::is_some)
    }

    pub fn review_if_here(&mut self, id: LinkId) {
        if self.is_here(id) {
            self.review(id);
        }
    }

    pub fn review_all(&mut self) {
        (0..self.links.len() as u32).for_each(|number| self.review_if_here(LinkId(number)));
    }

    pub fn have_vacated(&self, changeover: &Reconfiguration) -> bool {
        self.here().all(|link| {
            let passage = changeover.passage(link.id);
            (!passage.reopens || link.seats.is_vacant()) && (!passage.moves || link.is_still())
        })
    }

    /// Hands over the links that move, once nothing more is addressed to them here. Returns whether it has.
    pub fn emigrate(&mut self, changeover: &Reconfiguration, cx: &mut Context) -> bool {
        if !self.have_vacated(changeover) {
            return false;
        }
        let stays = |id: &LinkId| !changeover.passage(*id).moves;
        for mut link in self.links.iter_mut().filter_map(|link| link.take_if(|link| !stays(&link.id))) {
            cx.queued_bytes -= link.head_bytes();
            link.stirred = false;
            link.forget_kin(|_| false, cx);
            changeover.emigrants().push(link);
        }
        self.stirred.retain(stays);
        self.dialling.retain(stays);
        for link in self.links.iter_mut().flatten() {
            link.forget_kin(stays, cx);
        }
        true
    }

    pub fn adopt(&mut self, changeover: &Reconfiguration, cx: &mut Context) {
        let (topology, worker) = (cx.topology.clone(), cx.worker);
        for link in changeover.emigrants().extract_if(.., |link| topology.link(link.id).owner == worker) {
            cx.queued_bytes += link.head_bytes();
            let number = link.id.index();
            self.links[number] = Some(link);
        }
        for link in self.links.iter_mut().flatten() {
            let passage = changeover.passage(link.id);
            if passage.reopens {
                (link.dialler, link.over_datagrams) = (None, false);
            }
            if passage.recounts {
                topology.link(link.id).set_depth(link.depth());
            }
        }
        self.fit(cx);
    }

    /// Makes the links that are missing, and gives each its terms and its kin.
    fn fit(&mut self, cx: &mut Context) {
        let topology = cx.topology.clone();
        self.links.resize_with(topology.links().count(), || None);
        let worker = cx.worker;
        let own = || topology.links().filter(|(_, entry)| entry.owner == worker);
        for (id, entry) in own() {
            let link = self.links[id.index()].get_or_insert_with(|| Box::new(Link::new(id, cx.durable)));
            if let Some(kin) = &mut link.kin {
                kin.wards.clear();
            }
            link.forget_alternate_unless(|&old| Some(old) == entry.carrier(), cx);
            link.fit(entry, self.seed);
        }
        for (id, carrier) in own().filter_map(|(id, entry)| Some((id, entry.carrier()?))) {
            at_home(&mut self.links, id).kin().alternate = Some(carrier);
            at_home(&mut self.links, carrier).kin().wards.push(id);
        }
        self.review_all();
    }
}
