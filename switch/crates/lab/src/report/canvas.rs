//! What all charts share: the palette, the text styles, and the SVG that plotters draws into.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::html::escape;

pub type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;
pub type Colour = RGBColor;

pub const WIDTH: i32 = 720;
pub const MARGIN: i32 = 16;
pub const LINE: i32 = 22;
/// The middle of the title's line. A chart's own content begins below it.
pub const TITLE_Y: i32 = 22;

// The palette of Okabe and Ito, which colour-blind readers can tell apart.
pub const ORANGE: Colour = RGBColor(0xE6, 0x9F, 0x00);
pub const GREEN: Colour = RGBColor(0x00, 0x9E, 0x73);
pub const SKY: Colour = RGBColor(0x56, 0xB4, 0xE9);
pub const RED: Colour = RGBColor(0xD5, 0x5E, 0x00);
pub const GREY: Colour = RGBColor(0x99, 0x99, 0x99);
const PALETTE: [Colour; 7] =
    [RGBColor(0x00, 0x72, 0xB2), ORANGE, GREEN, RGBColor(0xCC, 0x79, 0xA7), SKY, RED, GREY];

pub const INK: Colour = RGBColor(0x1F, 0x23, 0x28);
pub const FAINT: Colour = RGBColor(0x59, 0x63, 0x6E);

/// Rounds the corners of lines, and in dark mode replaces the background, [`INK`] and the text colours. The class
/// keeps these rules from affecting the page around the chart.
const STYLE: &str = ".chart polyline { stroke-linejoin: round } \
    @media screen and (prefers-color-scheme: dark) { .chart text { fill: #e6edf3 } \
    .chart [fill='#FFFFFF'] { fill: #161b22 } .chart [stroke='#1F2328'] { stroke: #e6edf3 } }";

pub fn colour(index: usize) -> Colour {
    PALETTE[index % PALETTE.len()]
}

/// A left-aligned text style, centred on its line. plotters divides a font's size by 1.24 for SVG.
pub fn font(pixels: f64, weight: FontStyle, colour: Colour) -> TextStyle<'static> {
    let font = FontDesc::new(FontFamily::SansSerif, 1.24 * pixels, weight);
    font.color(&colour).pos(Pos::new(HPos::Left, VPos::Center))
}

/// Estimates the width of a text in pixels. plotters' own estimate counts bytes, not characters.
pub fn text_width(text: &str) -> i32 {
    (7.2 * text.chars().count() as f64) as i32
}

/// Escapes control characters, and cuts the text to `max` characters. plotters escapes the markup.
pub fn shorten(text: &str, max: usize) -> String {
    let text = matip_common::text::printable(text.as_bytes());
    if text.chars().count() > max { text.chars().take(max - 1).chain(['…']).collect() } else { text }
}

/// Returns a chart as SVG. The chart has a background of its own, so that it is legible on any page.
pub fn render(title: &str, height: i32, draw: impl FnOnce(&Canvas<'_>) -> Drawn) -> String {
    let mut svg = String::new();
    let draw_all = |canvas: Canvas<'_>| {
        canvas.fill(&WHITE)?;
        canvas.draw_text(&shorten(title, 80), &font(15.0, FontStyle::Bold, INK), (MARGIN, TITLE_Y))?;
        draw(&canvas)?;
        canvas.present()
    };
    let canvas = SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area();
    draw_all(canvas).expect("drawing into a string cannot fail");
    // plotters has no way to add a title for screen readers, or a style sheet.
    let head =
        format!(" class='chart' role='img'>\n<title>{}</title>\n<style>{STYLE}</style>", escape(title));
    svg.replacen('>', &head, 1)
}
