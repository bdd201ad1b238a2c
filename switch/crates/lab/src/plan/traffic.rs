//! The traffic that is planned for, from a profile or from a few figures.

use matip_wire::Priority;

use super::curve::Curve;
use crate::profile::{self, Effect, MessageKind, Profile};

#[derive(Clone)]
pub struct PlannedTraffic {
    /// The profile's name, if there is a profile.
    pub name: Option<String>,
    pub illustrative: bool,
    /// Messages a second into the switch.
    pub incoming: Curve,
    /// The mean size of an incoming message.
    pub mean_bytes: f64,
    /// The mean number of copies that leave for each incoming message.
    pub fan_out: f64,
    /// The mean size of a copy.
    pub copy_bytes: f64,
    pub links: Vec<PlannedLink>,
}

/// `count` identical links. The other fields describe each one of them.
#[derive(Clone)]
pub struct PlannedLink {
    pub name: String,
    pub count: u32,
    /// The sessions that the link has, if they are given.
    pub sessions: Option<u32>,
    pub window: u32,
    pub round_trip_seconds: f64,
    pub ack_delay_seconds: f64,
    /// Messages a second from the peer.
    pub sends: Curve,
    /// The share of all incoming messages that go to the link.
    pub receive_share: f64,
    /// The mean size of the messages that go to the link, and the share of each priority among them.
    pub mean_bytes: f64,
    pub priorities: [f64; 4],
    pub disruptions: Vec<Disruption>,
}

/// An outage, or a slowdown to so many messages a second.
#[derive(Clone, Copy, Debug)]
pub struct Disruption {
    pub start: f64,
    pub seconds: f64,
    pub slowed_to: Option<f64>,
}

impl PlannedLink {
    /// A link that receives every message, all of one priority, and sends none.
    pub fn receiving(window: u32, round_trip_seconds: f64, mean_bytes: f64) -> PlannedLink {
        PlannedLink {
            name: "the link".to_owned(),
            count: 1,
            sessions: None,
            window,
            round_trip_seconds,
            ack_delay_seconds: 0.0,
            sends: Curve::flat(0.0),
            receive_share: 1.0,
            mean_bytes,
            priorities: Priority::ALL.map(|priority| f64::from(priority == Priority::default())),
            disruptions: Vec::new(),
        }
    }
}

impl PlannedTraffic {
    /// A constant `rate` all day. Each message goes to `link`, and to `fan_out` links in all.
    pub fn steady(rate: f64, fan_out: f64, link: PlannedLink) -> PlannedTraffic {
        PlannedTraffic {
            name: None,
            illustrative: false,
            incoming: Curve::flat(rate),
            mean_bytes: link.mean_bytes,
            fan_out,
            copy_bytes: link.mean_bytes,
            links: vec![link],
        }
    }

    pub fn of(profile: &Profile) -> PlannedTraffic {
        // Rates are sampled in the middle of a step, where the rounding of its ends cannot matter.
        let changes = profile.changes();
        let steps = || changes.windows(2).map(|ends| (ends[0].as_secs_f64(), (ends[0] + ends[1]) / 2));
        let chances: Vec<_> = profile.mix.iter().map(|kind| profile.receive_chances(kind.fan_out)).collect();
        let link = |(index, link): (usize, &profile::ProfileLink)| {
            let sum = |value: &dyn Fn(&MessageKind) -> f64| -> f64 {
                let kinds = profile.mix.iter().zip(&chances);
                kinds.map(|(kind, chances)| kind.share * chances[index] * value(kind)).sum()
            };
            let receive_share = sum(&|_| 1.0);
            let mean = |value: &dyn Fn(&MessageKind) -> f64| {
                if receive_share > 0.0 { sum(value) / receive_share } else { 0.0 }
            };
            PlannedLink {
                name: link.name.clone(),
                count: link.count,
                sessions: Some(link.sessions),
                window: link.window,
                round_trip_seconds: link.round_trip.as_secs_f64(),
                ack_delay_seconds: link.ack_delay.as_secs_f64(),
                sends: Curve::new(steps().map(|(start, time)| (start, profile.sent_per_second(index, time)))),
                receive_share,
                mean_bytes: mean(&MessageKind::mean_bytes),
                priorities: Priority::ALL.map(|priority| mean(&|kind| f64::from(kind.priority == priority))),
                disruptions: profile.events.iter().filter_map(|event| disruption(event, index)).collect(),
            }
        };
        let fan_out = profile.per_message(|kind| kind.fan_out.into());
        PlannedTraffic {
            name: Some(profile.name.clone()),
            illustrative: profile.illustrative,
            incoming: Curve::new(steps().map(|(start, time)| (start, profile.offered_per_second(time)))),
            mean_bytes: profile.per_message(MessageKind::mean_bytes),
            fan_out,
            copy_bytes: profile.per_message(|kind| f64::from(kind.fan_out) * kind.mean_bytes()) / fan_out,
            links: profile.links.iter().enumerate().map(link).collect(),
        }
    }

    pub fn times(&self, factor: f64) -> PlannedTraffic {
        let link = |link: &PlannedLink| PlannedLink { sends: link.sends.times(factor), ..link.clone() };
        let links = self.links.iter().map(link).collect();
        PlannedTraffic { incoming: self.incoming.times(factor), links, ..self.clone() }
    }
}

fn disruption(event: &profile::ProfileEvent, index: usize) -> Option<Disruption> {
    let slowed_to = match event.effect {
        Effect::Outage { link } if link == index => None,
        Effect::Slowdown { link, rate } if link == index => Some(rate),
        _ => return None,
    };
    Some(Disruption { start: event.at.as_secs_f64(), seconds: event.lasts.as_secs_f64(), slowed_to })
}
