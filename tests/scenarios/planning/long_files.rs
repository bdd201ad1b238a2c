//! A configuration with very many routes takes memory in proportion, and its errors are found where they are.

use std::fs;

use crate::harness::*;
use crate::journal::assert_says;

const ROUTES: usize = 150_000;

fn forms(route: impl Fn(usize) -> [String; 2]) -> [String; 2] {
    let tables = (0..ROUTES).map(&route).map(|[pattern, link]| format!("[[route]]\n{pattern}\n{link}\n"));
    let inline = (0..ROUTES).map(&route).map(|[pattern, link]| format!("{{{pattern}, {link}}},\n"));
    [tables.collect(), format!("route = [\n{}]\n", String::from_iter(inline))]
}

fn route(number: usize) -> [String; 2] {
    [format!("match = '{number:06}Z'"), "link = 'BA'".into()]
}

#[test]
fn a_route_takes_a_few_hundred_bytes_to_read() {
    let link = "[[link]]\nname = 'BA'\nbatap = false\nallow = ['HOST17']".to_owned();
    let peak_bytes = |routes: String| {
        let site = Site::loopback();
        let hub = site.start(&[routes, link.clone()]);
        let status = fs::read_to_string(format!("/proc/{}/status", hub.switch().pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    };
    let without = peak_bytes(String::new());
    for routes in forms(route) {
        let each = peak_bytes(routes).saturating_sub(without) / ROUTES;
        assert!(each < 800, "{each} bytes for each route");
    }
}

#[test]
fn an_error_far_down_is_shown_at_its_line() {
    for (wrong, words) in [
        ("link = 'BB'", "no link is named `BB`"),
        ("lnk = 'BA'", "unknown key `lnk`"),
        ("link = BA", "quoted"),
    ] {
        let with_error =
            |number| if number == 99_999 { [route(number)[0].clone(), wrong.into()] } else { route(number) };
        for routes in forms(with_error) {
            let site = Site::loopback();
            site.rewrite_config(&[routes, BA.plain("").split("[[route]]").next().unwrap().into()]);
            let text = fs::read_to_string(site.folder().join("matip.toml")).unwrap();
            let line = text.lines().position(|line| line.contains(wrong)).unwrap() + 1;
            let complaint = String::from_utf8(site.command(&["check"]).output().unwrap().stderr).unwrap();
            [words, &format!("matip.toml:{line}:")].iter().for_each(|words| assert_says(&complaint, words));
        }
    }
}
