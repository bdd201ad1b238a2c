//! Draws lines and dots over two axes.

use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::axis::{Axis, Scale};
use super::canvas::{
    self, Canvas, Drawn, FAINT, GREY, INK, LINE, MARGIN, TITLE_Y, WIDTH, font, shorten, text_width,
};
use super::document::ReportBlock;

// The edges of the plotting area, and the height of the x axis's labels below it.
const LEFT: i32 = 76;
const RIGHT: i32 = WIDTH - 32;
const TOP: i32 = TITLE_Y + 32;
const BOTTOM: i32 = TOP + 220;
const X_LABELS: i32 = 46;
/// The width of a series's sample in the legend.
const KEY_WIDTH: i32 = 30;

/// An axis's scale and caption.
pub type AxisSpec<'a> = (Scale, &'a str);

pub struct ChartSeries {
    pub label: String,
    /// An index into the palette.
    pub colour: usize,
    pub style: LineStyle,
    pub points: Vec<[f64; 2]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LineStyle {
    Solid,
    Dashed,
    Dots,
    SolidWithDots,
}

/// A shaded range of the x axis. An empty range is drawn as a line.
pub struct Band<'a> {
    pub label: &'a str,
    pub from: f64,
    pub to: f64,
}

impl ChartSeries {
    fn draw(&self, canvas: &Canvas<'_>, pixels: Vec<(i32, i32)>) -> Drawn {
        let colour = canvas::colour(self.colour);
        if matches!(self.style, LineStyle::Dots | LineStyle::SolidWithDots) {
            pixels.iter().try_for_each(|&at| canvas.draw(&Circle::new(at, 3, colour.mix(0.75).filled())))?;
        }
        match self.style {
            LineStyle::Dots => Ok(()),
            LineStyle::Dashed => canvas.draw(&DashedPathElement::new(pixels, 6, 4, colour.stroke_width(2))),
            _ => canvas.draw(&PathElement::new(pixels, colour.stroke_width(2))),
        }
    }
}

/// Returns an empty block if there is nothing to draw.
pub fn chart(
    title: &str,
    x: AxisSpec<'_>,
    y: AxisSpec<'_>,
    series: &[ChartSeries],
    bands: &[Band<'_>],
) -> ReportBlock {
    let values = |side: usize| series.iter().flat_map(|series| &series.points).map(move |point| point[side]);
    if values(0).next().is_none() {
        return ReportBlock::Chart(String::new());
    }
    let legend = lay_out_legend(series);
    let height = legend.last().map_or(BOTTOM + X_LABELS, |(.., (_, y))| *y) + MARGIN;
    ReportBlock::Chart(canvas::render(title, height, |canvas| {
        let faint = font(12.0, FontStyle::Normal, FAINT);
        let mut chart =
            ChartBuilder::on(&canvas.margin(TOP, height - BOTTOM - X_LABELS, MARGIN / 2, WIDTH - RIGHT))
                .x_label_area_size(X_LABELS)
                .y_label_area_size(LEFT - MARGIN / 2)
                .build_cartesian_2d(Axis::over(x.0, values(0)), Axis::over(y.0, values(1)))?;
        let mut mesh = chart.configure_mesh();
        mesh.light_line_style(TRANSPARENT).bold_line_style(GREY.mix(0.3)).axis_style(GREY.mix(0.3));
        mesh.label_style(faint.clone()).x_desc(shorten(x.1, 80)).y_desc(y.1).draw()?;

        // A value that has no position on its axis, such as zero on a logarithmic one, is left out.
        let pixel =
            |&[across, up]: &[f64; 2]| Some(chart.backend_coord(&(x.0.position(across)?, y.0.position(up)?)));
        let mut labelled_up_to = 0;
        for Band { label, from, to } in bands {
            let Some(((from, _), (to, _))) = pixel(&[*from, 1.0]).zip(pixel(&[*to, 1.0])) else { continue };
            let (to, opacity) = if to - from < 2 { (from + 2, 0.5) } else { (to, 0.16) };
            canvas.draw(&Rectangle::new([(from, TOP), (to, BOTTOM)], GREY.mix(opacity).filled()))?;
            // A label that would overlap the previous one is left out.
            let label = shorten(label, 30);
            let start = from.min(RIGHT - text_width(&label));
            if start >= labelled_up_to {
                canvas.draw_text(&label, &faint, (start, TOP - 9))?;
                labelled_up_to = start + text_width(&label);
            }
        }
        // The first series is drawn last, so that it lies on top.
        for series in series.iter().rev() {
            series.draw(canvas, series.points.iter().filter_map(pixel).collect())?;
        }
        for (series, label, (x, y)) in legend {
            series.draw(canvas, vec![(x + 3, y), (x + KEY_WIDTH - 8, y)])?;
            canvas.draw_text(&label, &font(13.0, FontStyle::Normal, INK), (x + KEY_WIDTH, y))?;
        }
        Ok(())
    }))
}

/// Places each label in rows below the chart. plotters can put a legend only over the data.
fn lay_out_legend(series: &[ChartSeries]) -> Vec<(&ChartSeries, String, (i32, i32))> {
    let (mut legend, mut x, mut y) = (Vec::new(), WIDTH, BOTTOM + X_LABELS - LINE / 2);
    for series in series.iter().filter(|series| !series.label.is_empty()) {
        let label = shorten(&series.label, 80);
        let width = KEY_WIDTH + text_width(&label);
        if x + width > WIDTH - MARGIN {
            (x, y) = (LEFT, y + LINE);
        }
        legend.push((series, label, (x, y)));
        x += width + 20;
    }
    legend
}
