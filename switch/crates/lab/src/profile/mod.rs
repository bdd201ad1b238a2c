//! Traffic profiles: one day of a network's traffic, as validated plain data.
//!
//! A message's sender, its kind and its receivers are drawn independently. A link stands for a whole network, so it may
//! be among the receivers of its own message.

mod counts;
mod derive;
mod file;
mod load;

use std::time::Duration;

use matip_wire::Priority;

pub use self::derive::derive;
pub use self::file::TimeOfDay;
pub use self::load::{SHIPPED, shipped};

pub const DAY: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub name: String,
    pub description: Option<String>,
    /// Whether the figures are made up.
    pub illustrative: bool,
    /// Messages a second that come in, from all links, at the top of the curve and outside any burst.
    pub rate: f64,
    /// The day in equal steps from midnight, each as a share of `rate`. The highest is 1.
    pub curve: Vec<f64>,
    /// The yearly growth, such as 0.05 for 5%.
    pub growth: f64,
    pub links: Vec<ProfileLink>,
    pub mix: Vec<MessageKind>,
    /// The events by start time. A recurring burst is listed once for each occurrence.
    pub events: Vec<ProfileEvent>,
}

/// `count` identical links.
#[derive(Clone, Debug, PartialEq)]
pub struct ProfileLink {
    pub name: String,
    pub count: u32,
    /// The sessions of each link.
    pub sessions: u32,
    /// The window of each session, in each direction.
    pub window: u32,
    pub round_trip: Duration,
    /// How long the peer takes to acknowledge a message.
    pub ack_delay: Duration,
    /// The share of all messages that each of these links sends. With the counts, the shares add up to 1.
    pub sends: f64,
    /// The share that each of these links would receive if every message had one receiver. See [`Profile::receive_chances`].
    pub receives: f64,
}

/// One kind of message in the mix.
#[derive(Clone, Debug, PartialEq)]
pub struct MessageKind {
    /// The message type, such as `MVT`.
    pub name: String,
    /// This kind's share of all messages. The shares add up to 1.
    pub share: f64,
    /// Sizes are uniformly distributed between the minimum and the maximum, envelope included.
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub priority: Priority,
    /// How many links each message goes to, at most the number of links that receive.
    pub fan_out: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProfileEvent {
    /// The start as a time since midnight.
    pub at: Duration,
    pub lasts: Duration,
    pub effect: Effect,
}

/// A `link` is an index into [`Profile::links`], and means all `count` links of that entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// The link, or every link if None, sends `factor` times as much. Overlapping factors multiply.
    Burst { link: Option<usize>, factor: f64 },
    /// The link is down. Its messages wait in the switch, and what it would have sent waits at the peer.
    Outage { link: usize },
    /// Each link acknowledges no more than `rate` messages a second.
    Slowdown { link: usize, rate: f64 },
}

impl ProfileEvent {
    pub fn covers(&self, time: Duration) -> bool {
        (self.at..self.at + self.lasts).contains(&time)
    }
}

impl Effect {
    pub fn name(&self) -> &'static str {
        match self {
            Effect::Burst { .. } => "burst",
            Effect::Outage { .. } => "outage",
            Effect::Slowdown { .. } => "slowdown",
        }
    }

    /// The affected link, or None for a burst from all links.
    pub fn link(&self) -> Option<usize> {
        match *self {
            Effect::Burst { link, .. } => link,
            Effect::Outage { link } | Effect::Slowdown { link, .. } => Some(link),
        }
    }
}

impl ProfileLink {
    /// How many messages the windows of all sessions of all these links hold.
    pub fn window_slots(&self) -> u32 {
        self.count * self.sessions * self.window
    }
}

impl MessageKind {
    pub fn mean_bytes(&self) -> f64 {
        (self.min_bytes + self.max_bytes) as f64 / 2.0
    }
}

impl Profile {
    /// The messages a second that each link of an entry sends, at a time since midnight.
    pub fn sent_per_second(&self, link: usize, time: Duration) -> f64 {
        let step = (time.as_nanos() * self.curve.len() as u128 / DAY.as_nanos()) as usize % self.curve.len();
        let factor = |event: &ProfileEvent| match event.effect {
            Effect::Burst { link: only, factor } if only.is_none_or(|only| only == link) => factor,
            _ => 1.0,
        };
        let bursts: f64 = self.events.iter().filter(|event| event.covers(time)).map(factor).product();
        self.rate * self.curve[step] * self.links[link].sends * bursts
    }

    /// The messages a second that all links send together, at a time since midnight.
    pub fn offered_per_second(&self, time: Duration) -> f64 {
        let of =
            |(index, link): (usize, &ProfileLink)| f64::from(link.count) * self.sent_per_second(index, time);
        self.links.iter().enumerate().map(of).sum()
    }

    /// Every time in the day at which a rate changes or an event begins or ends, from zero to [`DAY`].
    pub fn changes(&self) -> Vec<Duration> {
        let steps = self.curve.len() as u32;
        let mut times: Vec<_> = (0..=steps).map(|step| DAY * step / steps).collect();
        times.extend(self.events.iter().flat_map(|event| [event.at, DAY.min(event.at + event.lasts)]));
        times.sort();
        times.dedup();
        times
    }

    /// For each entry in `links`, the probability that one of its links gets a message that goes to `fan_out` links. It
    /// is proportional to `receives`, but no link gets a message twice, so any excess goes to the other links.
    pub fn receive_chances(&self, fan_out: u32) -> Vec<f64> {
        let mut chances = vec![0.0; self.links.len()];
        let mut order: Vec<_> =
            self.links.iter().enumerate().filter(|(_, link)| link.receives > 0.0).collect();
        order.sort_by(|(_, one), (_, other)| other.receives.total_cmp(&one.receives));
        let mut copies = f64::from(fan_out);
        for (rank, &(index, link)) in order.iter().enumerate() {
            let rest: f64 = order[rank..].iter().map(|(_, link)| f64::from(link.count) * link.receives).sum();
            chances[index] = (copies * link.receives / rest).clamp(0.0, 1.0);
            copies -= f64::from(link.count) * chances[index];
        }
        chances
    }

    pub fn link_count(&self) -> u32 {
        self.links.iter().map(|link| link.count).sum()
    }

    pub fn session_count(&self) -> u32 {
        self.links.iter().map(|link| link.count * link.sessions).sum()
    }

    /// The mean of `figure` over the mix, weighted by the kinds' shares.
    pub fn per_message(&self, figure: impl Fn(&MessageKind) -> f64) -> f64 {
        self.mix.iter().map(|kind| kind.share * figure(kind)).sum()
    }

    /// The factor by which `rate` grows in this many years.
    pub fn growth_after(&self, years: f64) -> f64 {
        (1.0 + self.growth).powf(years)
    }
}
