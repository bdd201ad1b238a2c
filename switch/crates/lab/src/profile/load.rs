//! Loads and validates a [`Profile`], shipped or from a file. Every error names its line.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use matip_common::limits::{
    MAX_CONFIG_BYTES, MAX_PROFILE_DELAY, MAX_PROFILE_EVENTS, MAX_PROFILE_KINDS, MAX_PROFILE_LINKS,
    MAX_PROFILE_SESSIONS, MAX_PROFILE_STEPS, PROFILE_MESSAGE_BYTES,
};
use matip_common::text;
use matip_config::diagnostic::{Problem, SourceFile};
use matip_config::load::Names;
use matip_config::values::{Text, value};
use matip_config::{Error, Period};
use toml::Spanned;

use super::file::{self, Amount, ProfileFile, Sizes, TimeOfDay};
use super::{DAY, Effect, MessageKind, Profile, ProfileEvent, ProfileLink};

/// The profiles that the binary holds, by name.
pub const SHIPPED: [(&str, &str); 3] = [
    ("regional", include_str!("shipped/regional.toml")),
    ("hub", include_str!("shipped/hub.toml")),
    ("disruption", include_str!("shipped/disruption.toml")),
];

pub fn shipped(name: &str) -> Option<&'static str> {
    SHIPPED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| *text)
}

impl Profile {
    /// Loads a shipped profile by its name, or else a file. `./hub` is always a file.
    pub fn load(name_or_path: &str) -> Result<Profile> {
        if let Some(text) = shipped(name_or_path) {
            return Ok(Profile::parse(text, name_or_path)?);
        }
        if !Path::new(name_or_path).exists() {
            let names = SHIPPED.map(|(name, _)| name).join(", ");
            bail!("there is no file {name_or_path:?}, and the shipped profiles are {names}");
        }
        let text = text::read(Path::new(name_or_path), MAX_CONFIG_BYTES);
        let text = text.with_context(|| format!("cannot read {name_or_path}"))?;
        Ok(Profile::parse(&text, name_or_path)?)
    }

    /// `path` names the file in errors, and the profile if it has no `name`.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Profile, Error> {
        toml::from_str(text)
            .map_err(|error| Problem::from_toml(&error))
            .and_then(|file| check(&file, path.as_ref()))
            .map_err(|problem| SourceFile::new(text, path.as_ref()).render(problem))
    }
}

/// The error for a required key or table that is missing.
fn missing(what: &str, example: &str) -> Problem {
    Problem::new(Some(0..0), format!("the profile has no {what}"))
        .help(format!("add one, such as:\n{example}\n`matip profile show regional` prints a whole profile"))
}

fn check(file: &ProfileFile, path: &Path) -> Result<Profile, Problem> {
    let rate = file.rate.as_ref().ok_or_else(|| missing("`rate`", "rate = 200  # messages a second"))?;
    let links = check_links(&file.link)?;
    let stem = || text::printable(path.file_stem().unwrap_or_default().as_encoded_bytes());
    let one_line = |words: &str| Vec::from_iter(words.split_whitespace()).join(" ");
    Ok(Profile {
        name: file.name.as_ref().map_or_else(stem, |Text(name)| name.0.clone()),
        description: file.description.as_ref().map(|words| text::printable(one_line(words).as_bytes())),
        illustrative: file.illustrative,
        rate: positive(rate, "rate")?,
        curve: file.curve.as_ref().map_or(Ok(vec![1.0]), check_curve)?,
        growth: file.growth.as_ref().map_or(0.0, |Text(growth)| growth.0),
        mix: check_mix(&file.message, &links)?,
        events: check_events(file, &links)?,
        links,
    })
}

fn positive(amount: &Spanned<Amount>, key: &str) -> Result<f64, Problem> {
    match amount.get_ref().0 {
        0.0 => Err(Problem::at(amount, format!("`{key}` must be more than zero"))),
        number => Ok(number),
    }
}

fn check_curve(curve: &Spanned<Vec<Amount>>) -> Result<Vec<f64>, Problem> {
    let steps = curve.get_ref().len();
    if !MAX_PROFILE_STEPS.is_multiple_of(steps) {
        return Err(Problem::at(curve, format!("{steps} steps do not divide a day into whole minutes"))
            .help("give 24 numbers for the hours, or 96 for the quarters"));
    }
    match curve.get_ref().iter().map(|step| step.0).fold(0.0, f64::max) {
        0.0 => Err(Problem::at(curve, "the curve is zero all day")),
        top => Ok(curve.get_ref().iter().map(|step| step.0 / top).collect()),
    }
}

fn check_links(written: &[file::LinkTable]) -> Result<Vec<ProfileLink>, Problem> {
    let first =
        written.first().ok_or_else(|| missing("link", "[[link]]\nname = \"carrier\"\nrtt = \"20ms\""))?;
    let delay = |period: &Option<Spanned<Text<Period>>>| match period {
        Some(period) if value(period).0 > MAX_PROFILE_DELAY => {
            let max = humantime::format_duration(MAX_PROFILE_DELAY);
            Err(Problem::at(period, format!("a delay can be at most {max}")).help("milliseconds are `ms`"))
        }
        _ => Ok(period.as_ref().map_or(Duration::ZERO, |period| value(period).0)),
    };
    let (mut links, mut count, mut sessions) = (Vec::new(), 0, 0);
    for entry in written {
        let link = ProfileLink {
            name: value(&entry.name).0.clone(),
            count: entry.count.map_or(1, |count| count.get()),
            sessions: entry.sessions.map_or(1, |sessions| sessions.get()),
            window: entry.window.map_or(7, |window| window.get()),
            round_trip: delay(&entry.rtt)?,
            ack_delay: delay(&entry.ack_delay)?,
            sends: entry.sends.map_or(1.0, |weight| weight.0),
            receives: entry.receives.map_or(1.0, |weight| weight.0),
        };
        (count, sessions) = (count + link.count, sessions + link.count * link.sessions);
        if count > MAX_PROFILE_LINKS || sessions > MAX_PROFILE_SESSIONS {
            let help = format!("a profile can have {MAX_PROFILE_LINKS} and {MAX_PROFILE_SESSIONS}");
            let cause = format!("this makes {count} links with {sessions} sessions");
            return Err(Problem::at(&entry.name, cause).help(help));
        }
        links.push(link);
    }
    let total = |key: &str, weight: fn(&ProfileLink) -> f64| match links.iter().map(weight).sum() {
        0.0 => Err(Problem::at(&first.name, format!("`{key}` is 0 for every link"))),
        total => Ok(total),
    };
    // A weight is for the whole entry, not for each of its links, so that weights can be written as percentages.
    let (sends, receives) = (total("sends", |link| link.sends)?, total("receives", |link| link.receives)?);
    for link in &mut links {
        link.sends /= sends * f64::from(link.count);
        link.receives /= receives * f64::from(link.count);
    }
    Ok(links)
}

fn check_mix(written: &[file::MessageTable], links: &[ProfileLink]) -> Result<Vec<MessageKind>, Problem> {
    let first =
        written.first().ok_or_else(|| missing("message", "[[message]]\ntype = \"MVT\"\nsize = 200"))?;
    if let Some(excess) = written.get(MAX_PROFILE_KINDS) {
        let cause = format!("a profile can have {MAX_PROFILE_KINDS} kinds of message");
        return Err(Problem::at(&excess.name, cause));
    }
    let share = |message: &file::MessageTable| message.share.map_or(1.0, |share| share.0);
    let total: f64 = written.iter().map(share).sum();
    if total == 0.0 {
        return Err(Problem::at(&first.name, "`share` is 0 for every message"));
    }
    let receivers: u32 = links.iter().filter(|link| link.receives > 0.0).map(|link| link.count).sum();
    let check_one = |message: &file::MessageTable| {
        let fan_out = message.fan_out.as_ref().map_or(1, |fan_out| fan_out.get_ref().get());
        if let Some(written) = message.fan_out.as_ref().filter(|_| fan_out > receivers) {
            let cause = format!("a message cannot go to {fan_out} links, since only {receivers} receive");
            return Err(Problem::at(written, cause));
        }
        let &Sizes(min, max) = message.size.get_ref();
        let allowed = PROFILE_MESSAGE_BYTES;
        let is_allowed = |bytes| u64::try_from(bytes).is_ok_and(|bytes| allowed.contains(&bytes));
        if !(is_allowed(min) && is_allowed(max)) {
            let cause =
                format!("a message has {} to {} bytes, envelope included", allowed.start(), allowed.end());
            return Err(Problem::at(&message.size, cause));
        }
        if min > max {
            return Err(Problem::at(&message.size, "the least size comes first"));
        }
        Ok(MessageKind {
            name: value(&message.name).0.clone(),
            share: share(message) / total,
            min_bytes: min as usize,
            max_bytes: max as usize,
            priority: message.priority.as_ref().map(|Text(priority)| priority.0).unwrap_or_default(),
            fan_out,
        })
    };
    written.iter().map(check_one).collect()
}

/// The events so far, each with the position of its `at` key for error messages.
#[derive(Default)]
struct EventList<'a>(Vec<(ProfileEvent, &'a Spanned<Text<TimeOfDay>>)>);

impl<'a> EventList<'a> {
    fn add(
        &mut self,
        at: &'a Spanned<Text<TimeOfDay>>,
        lasts: &Spanned<Text<Period>>,
        every: Option<Duration>,
        effect: Effect,
    ) -> Result<(), Problem> {
        let mut event = ProfileEvent { at: value(at).0, lasts: value(lasts).0, effect };
        if event.at == DAY {
            return Err(Problem::at(at, "the day is over at 24:00").help("it starts at 00:00"));
        }
        if event.lasts.is_zero() {
            return Err(Problem::at(lasts, "`lasts` must be more than zero"));
        }
        let clashes = |other: &ProfileEvent| match (other.effect, effect) {
            (Effect::Outage { link: one }, Effect::Outage { link })
            | (Effect::Slowdown { link: one, .. }, Effect::Slowdown { link, .. }) => {
                one == link && (other.covers(event.at) || event.covers(other.at))
            }
            _ => false,
        };
        if let Some((_, other)) = self.0.iter().find(|(other, _)| clashes(other)) {
            return Err(Problem::at(at, format!("this overlaps another {} of the same link", effect.name()))
                .and(other.span(), "the other"));
        }
        while event.at < DAY {
            if self.0.len() == MAX_PROFILE_EVENTS {
                let cause = format!("this makes more than {MAX_PROFILE_EVENTS} events a day");
                return Err(Problem::at(at, cause));
            }
            self.0.push((event, at));
            event.at += every.unwrap_or(DAY);
        }
        Ok(())
    }
}

fn check_events(file: &ProfileFile, links: &[ProfileLink]) -> Result<Vec<ProfileEvent>, Problem> {
    let names = Names::new("link", file.link.iter().map(|link| &link.name))?;
    let active =
        |name: &Spanned<String>, verb: &str, share: fn(&ProfileLink) -> f64| match names.resolve(name)? {
            index if share(&links[index]) > 0.0 => Ok(index),
            _ => Err(Problem::at(name, format!("this link {verb} nothing, so the event has no effect"))),
        };
    let mut events = EventList::default();
    for file::Burst { link, at, lasts, every, factor } in &file.burst {
        if let Some(every) = every.as_ref().filter(|every| value(every).0 <= value(lasts).0) {
            let problem = Problem::at(every, "the burst comes again before it is over");
            return Err(problem.and(lasts.span(), "its length"));
        }
        if factor.get_ref().0 <= 1.0 {
            return Err(Problem::at(factor, "`factor` must be more than 1").help("2 doubles the traffic"));
        }
        let link = link.as_ref().map(|name| active(name, "sends", |link| link.sends)).transpose()?;
        let every = every.as_ref().map(|every| value(every).0);
        events.add(at, lasts, every, Effect::Burst { link, factor: factor.get_ref().0 })?;
    }
    for file::Outage { link, at, lasts } in &file.outage {
        events.add(at, lasts, None, Effect::Outage { link: names.resolve(link)? })?;
    }
    for file::Slowdown { link, at, lasts, rate } in &file.slowdown {
        let link = active(link, "receives", |link| link.receives)?;
        events.add(at, lasts, None, Effect::Slowdown { link, rate: positive(rate, "rate")? })?;
    }
    events.0.sort_by_key(|(event, _)| event.at);
    Ok(events.0.into_iter().map(|(event, _)| event).collect())
}
