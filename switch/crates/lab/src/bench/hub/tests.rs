use std::collections::{BTreeMap, HashSet};

use matip_wire::envelope::{self, Envelope};
use matip_wire::{Pattern, Priority};

use super::mix::{self, LINKS, Label, Message, Mix, PERIOD};

fn messages(mix: &Mix) -> impl Iterator<Item = (u32, Message<'_>)> {
    (0..LINKS)
        .flat_map(move |sender| (0..PERIOD).map(move |sequence| (sender, mix.message(sender, sequence))))
}

#[test]
fn the_mix_has_the_statistics_of_a_hub() {
    let mix = Mix::new(0..LINKS, 1);
    let all: Vec<_> = messages(&mix).map(|(_, message)| (message, message.sent().to_vec())).collect();
    let figures = |value: &dyn Fn(&Message<'_>, &[u8]) -> usize| {
        let values = || all.iter().map(|(message, bytes)| value(message, bytes));
        (values().min().unwrap(), values().sum::<usize>() as f64 / all.len() as f64, values().max().unwrap())
    };
    let share = |holds: &dyn Fn(&Message<'_>, Envelope<'_>) -> bool| {
        figures(&|message, bytes| holds(message, Envelope::parse(bytes).unwrap()).into()).1
    };
    let addressees = |envelope: Envelope<'_>| envelope.normal_lines().addresses().count();

    let sizes = figures(&|_, bytes| bytes.len());
    assert!(matches!(sizes, (100, 580.0..620.0, 3780..=3800)), "{sizes:?}");
    let counts = figures(&|_, bytes| addressees(Envelope::parse(bytes).unwrap()));
    assert!(matches!(counts, (1, 2.9..3.1, 8)), "{counts:?}");
    let deliveries = figures(&|message, _| message.deliveries().len());
    assert!(matches!(deliveries, (1, 2.8..3.0, 8..=12)), "{deliveries:?}");
    assert!((0.09..0.11).contains(&share(&|_, envelope| !envelope.is_canonical())));
    assert!(share(&|message, envelope| message.deliveries().len() < addressees(envelope)) > 0.1);
    assert!(share(&|message, envelope| message.deliveries().len() > addressees(envelope)) > 0.01);
    assert!(Priority::ALL.iter().all(|&priority| share(&|message, _| message.priority() == priority) > 0.02));

    let mut load = [0.0; LINKS as usize];
    all.iter().flat_map(|(message, _)| message.deliveries()).for_each(|it| load[usize::from(it.link)] += 1.0);
    let mean = load.iter().sum::<f64>() / f64::from(LINKS);
    assert!(load.iter().all(|load| (0.9..1.1).contains(&(load / mean))), "{load:?}");
}

/// The switch's own parser and writer are a second opinion here.
#[test]
fn the_deliveries_are_those_of_the_configuration() {
    let text = |value: &toml::Value| value.as_str().unwrap().to_owned();
    let link = |rule: &toml::Value| text(&rule["link"])[1..].parse::<u16>().unwrap();
    let config: toml::Table = mix::routing().parse().unwrap();
    let routes: BTreeMap<_, _> = config["route"]
        .as_array()
        .unwrap()
        .iter()
        .map(|route| (text(&route["match"]), link(route)))
        .collect();
    assert_eq!(routes.len(), mix::ROUTES as usize);
    let keys: Vec<toml::Table> = (0..LINKS).map(|link| mix::origins(link).parse().unwrap()).collect();
    let (group, copy) = (&config["group"][0], &config["copy"][0]);

    let (mix, mut used) = (Mix::new(0..LINKS, 1), HashSet::new());
    for (sender, message) in messages(&mix) {
        let sent = message.sent().to_vec();
        let envelope = Envelope::parse(&sent).unwrap();
        let mut origins = keys[sender as usize]["origins"].as_array().unwrap().iter();
        assert!(origins.any(|it| text(it).parse::<Pattern>().unwrap().matches(envelope.origin())));

        let mut expected = BTreeMap::<_, Vec<_>>::new();
        for address in envelope.routing_block().words().map(|word| word.unwrap().to_string()) {
            let members = group["members"].as_array().unwrap().iter().map(text).collect();
            for it in if address == text(&group["address"]) { members } else { vec![address] } {
                let patterns = [it.clone(), format!("{}*", &it[..3]), format!("?????{}", &it[5..])];
                let (pattern, link) =
                    patterns.iter().find_map(|pattern| routes.get_key_value(pattern)).unwrap();
                expected.entry(*link).or_default().push(it.parse().unwrap());
                used.insert(pattern);
            }
        }
        assert!(!expected.contains_key(&(sender as u16)));
        if envelope.message_type() == text(&copy["types"][0]).as_bytes() && u32::from(link(copy)) != sender {
            expected.entry(link(copy)).or_default();
        }
        assert_eq!(message.deliveries().len(), expected.len());
        for delivery in message.deliveries() {
            let mut rewritten = Vec::new();
            envelope::rewrite(&sent, &expected[&delivery.link], true, &mut rewritten).unwrap();
            assert!(message.delivered(delivery).equals(&rewritten), "{}", sent.escape_ascii());
        }
    }
    assert!(used.len() > 9000, "{} routes are used", used.len());
}

#[test]
fn a_label_is_found_in_every_form() {
    let mix = Mix::new(190..LINKS, 0xBEEF);
    for (sender, sequence) in
        (190..LINKS).flat_map(|sender| (u32::MAX - PERIOD..u32::MAX).map(move |it| (sender, it)))
    {
        let label = Label { tag: 0xBEEF, sender: sender as u16, sequence };
        assert_eq!(Label::find(&mix.message(sender, sequence).sent().to_vec()), Some(label));
    }
}
