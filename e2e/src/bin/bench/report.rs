//! The table, and the chart of its headline rows.

use crate::{collectors::Cost, rows::Row};

pub struct Measured {
    pub row: Row,
    pub ours: Cost,
    pub theirs: Option<Cost>,
}

impl Measured {
    fn thousands_per(&self, seconds: f64) -> f64 {
        self.row.events as f64 / seconds / 1000.0
    }
}

pub fn machine(peer: Option<&str>) -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        info.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1)).unwrap_or("an unknown CPU");
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    format!("{cores} cores of {model}; {}.", peer.unwrap_or("fluent-bit is not on PATH, so there is no peer"))
}

pub fn print_last(all: &[Measured]) {
    if all.len() == 1 {
        println!(
            "| Row | Thousand events a CPU-second | Fluent Bit | Ratio | Ratio by the clock | Thousand a second | ns an event, sidecar + aggregator | Peak MiB, sidecar (anonymous) + aggregator | Fluent Bit |"
        );
        println!("|---|---|---|---|---|---|---|---|---|");
    }
    let last @ Measured { row, ours, theirs } = all.last().unwrap();
    let of_peer = |cell: &dyn Fn(Cost) -> String| theirs.map(cell).unwrap_or_default();
    let [sidecar, aggregator] = ours.cpu_seconds.map(|seconds| seconds * 1e9 / row.events as f64);
    let cells = [
        row.about.into(),
        format!("{:.0}", last.thousands_per(ours.cpu())),
        of_peer(&|it| format!("{:.0}", last.thousands_per(it.cpu()))),
        of_peer(&|it| format!("{:.1}", it.cpu() / ours.cpu())),
        of_peer(&|it| format!("{:.1}", it.seconds / ours.seconds)),
        format!("{:.0}", last.thousands_per(ours.seconds)),
        format!("{sidecar:.0} + {aggregator:.0}"),
        format!("{:.0} ({:.1}) + {:.0}", ours.peak_mib[0], ours.anonymous_mib, ours.peak_mib[1]),
        of_peer(&|it| format!("{:.0}", it.peak_mib[0])),
    ];
    println!("| {} |", cells.join(" | "));
}

pub fn conclude(all: &[Measured]) {
    let headline: Vec<_> =
        all.iter().filter(|it| it.row.group == "headline").filter_map(|it| Some((it, it.theirs?))).collect();
    if headline.len() < 2 {
        return;
    }
    let logarithms: f64 = headline.iter().map(|(it, theirs)| (theirs.cpu() / it.ours.cpu()).ln()).sum();
    println!(
        "\nThe geometric mean of the first {} ratios is {:.1}.",
        headline.len(),
        (logarithms / headline.len() as f64).exp()
    );
    let longest =
        headline.iter().map(|(it, theirs)| it.thousands_per(it.ours.cpu().min(theirs.cpu()))).fold(0.0, f64::max);
    let height = 40 + 56 * headline.len();
    let mut chart = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{height}' font-family='sans-serif' font-size='13'>\n"
    );
    chart += "<rect width='100%' height='100%' fill='white'/>\n<text x='10' y='22' font-weight='bold'>Thousand events a CPU-second</text>\n";
    for (at, (it, theirs)) in headline.iter().enumerate() {
        let top = 40 + 56 * at;
        chart += &format!("<text x='10' y='{}'>{}</text>\n", top + 25, it.row.about);
        for (y, cpu, colour, name) in [
            (top, it.ours.cpu(), "#1f6f8b", "Millrace, two hops"),
            (top + 22, theirs.cpu(), "#b0b7bd", "Fluent Bit, one hop"),
        ] {
            let rate = it.thousands_per(cpu);
            let width = 380.0 * it.thousands_per(cpu) / longest;
            chart += &format!("<rect x='240' y='{y}' width='{width:.0}' height='20' fill='{colour}'/>\n");
            chart += &format!("<text x='{:.0}' y='{}'>{rate:.0} {name}</text>\n", 246.0 + width, y + 15);
        }
    }
    std::fs::write(millrace_e2e::repository().join("target/performance.svg"), chart + "</svg>\n").unwrap();
}
