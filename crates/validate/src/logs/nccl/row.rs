//! A row of the table: leading columns, then an out-of-place and an in-place group of figures.

use crate::logs::text::{field, pattern};

/// `size count type`, where a row starts.
pub const START: &str =
    r"([0-9]+)\s+([0-9]+)\s+(u?int[0-9]*|char|half|b?float[0-9]*|double|f8e[0-9]m[0-9])";
/// `time algbw busbw check`.
const GROUP: usize = 4;
/// With `-I 1` each group has four more columns.
const WIDE_GROUP: usize = 8;

/// What a table's header says about its rows.
#[derive(Clone, Copy)]
pub struct Layout {
    root: bool,
    group: usize,
    /// The check is the largest rounding error, which old builds judge only in their footer.
    rounding: bool,
}

impl Layout {
    pub fn of_header(header: &str) -> Option<Self> {
        let columns = || header.split_whitespace();
        let mut busbw = columns().enumerate().filter(|(_, name)| *name == "busbw");
        let group = busbw.next().zip(busbw.next()).map(|((first, _), (next, _))| next - first)?;
        let has = |name| columns().any(|column| column == name);
        let fits = (GROUP..=2 * WIDE_GROUP).contains(&group);
        fits.then(|| Self { root: has("root"), group, rounding: !has("#wrong") })
    }

    /// For an excerpt. Only old builds leave the root out.
    fn guess(cells: &[Cell]) -> Option<Self> {
        let rounding = |cell: &Cell| matches!(cell, Cell::Unchecked | Cell::Exponent(..1.0));
        let root = *cells.first()? == Cell::Plain(-1.0) || !rounding(cells.get(GROUP - 1)?);
        let group = if cells.len() > 2 * WIDE_GROUP { WIDE_GROUP } else { GROUP };
        Some(Self { root, group, rounding: false })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cell {
    Plain(f64),
    Exponent(f64),
    Unchecked,
}

impl Cell {
    fn value(self) -> Option<f64> {
        match self {
            Self::Plain(value) | Self::Exponent(value) => Some(value),
            Self::Unchecked => None,
        }
    }

    fn parse(word: &str) -> Option<Self> {
        match word {
            "N/A" => Some(Self::Unchecked),
            _ if word.contains('e') => word.parse().ok().map(Self::Exponent),
            _ => word.parse().ok().map(Self::Plain),
        }
    }

    /// Other text can follow a row with no space between, even a host name that starts with a digit.
    fn before_glue(word: &str) -> Option<Self> {
        let glued =
            pattern!(r"^(N/A|-1|0|[1-9][0-9]*(?:\.[0-9]+)?)(?:e[+-][0-9]+)?[0-9]*[A-Za-z#\[(]");
        Self::parse(&glued.captures(word)?[1])
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Group {
    pub microseconds: f64,
    pub algbw: f64,
    pub busbw: f64,
    /// How many elements were wrong, if they were checked.
    pub wrong: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub bytes: usize,
    pub count: usize,
    pub element: String,
    pub reduction: Option<String>,
    pub root: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub head: Head,
    pub out_of_place: Group,
    pub in_place: Group,
}

impl Head {
    /// Of the reductions with no root, reduce-scatter counts only one rank's elements.
    pub fn is_of_all_reduce(&self) -> bool {
        let width = match self.element.as_str() {
            "double" | "int64" | "uint64" | "float64" => 8,
            "float" | "int" | "int32" | "uint32" | "float32" => 4,
            "half" | "bfloat16" | "float16" => 2,
            _ => 1,
        };
        self.reduction.as_ref().is_some_and(|reduction| reduction != "none")
            && self.root.is_none_or(|root| root < 0)
            && self.count.checked_mul(width) == Some(self.bytes)
    }

    /// Floors are for these. The switches can't do the others, which are slower for it.
    pub fn is_floating_sum(&self) -> bool {
        matches!(self.element.as_str(), "float" | "half" | "bfloat16")
            && self.reduction.as_deref() == Some("sum")
    }
}

impl Row {
    pub fn groups(&self) -> [Group; 2] {
        [self.out_of_place, self.in_place]
    }

    pub fn slower_busbw(&self) -> f64 {
        self.out_of_place.busbw.min(self.in_place.busbw)
    }

    /// Refuses infinity, which would pass every floor.
    pub fn is_readable(&self) -> bool {
        let figures = self.groups().map(|group| [group.microseconds, group.algbw, group.busbw]);
        figures.as_flattened().iter().all(|figure| figure.is_finite() && *figure >= 0.0)
    }
}

/// A row is printed in pieces, and NCCL's debug text can land between them.
#[derive(Clone)]
pub struct Partial {
    head: Head,
    cells: Vec<Cell>,
}

impl Partial {
    pub fn start(record: &str) -> Option<Self> {
        let head = pattern!(&format!(r"^{START}(?:\s+(sum|prod|max|min|avg|mulsum|none))?"));
        let columns = head.captures(record)?;
        let head = Head {
            bytes: field(&columns, 1)?,
            count: field(&columns, 2)?,
            element: columns[3].chars().take(16).collect(),
            reduction: field(&columns, 4),
            root: None,
        };
        let mut partial = Self { head, cells: Vec::new() };
        partial.take(&record[columns.get(0)?.end()..]);
        Some(partial)
    }

    pub fn bytes(&self) -> usize {
        self.head.bytes
    }

    /// Takes the figures from a later line, if it holds a group of them.
    pub fn resume(&mut self, text: &str) {
        let group = pattern!(r"(?:^|\s)(?:[0-9][0-9.e+-]*\s+){3}(?:[0-9]|N/A)");
        if let Some(group) =
            group.find(text).filter(|group| !text[..group.start()].contains("NCCL"))
        {
            self.take(&text[group.start()..]);
        }
    }

    fn take(&mut self, text: &str) {
        let room = (4 * WIDE_GROUP + 1).saturating_sub(self.cells.len());
        for word in text.split_whitespace().take(room) {
            let Some(cell) = Cell::parse(word) else {
                return self.cells.extend(Cell::before_glue(word));
            };
            self.cells.push(cell);
        }
    }

    /// The groups that have been printed whole, and the root.
    fn printed(&self, layout: Option<Layout>) -> Option<(Vec<Group>, Option<i64>)> {
        let layout = layout.or_else(|| Layout::guess(&self.cells))?;
        let (root, cells) = self.cells.split_at_checked(usize::from(layout.root))?;
        let groups = cells.chunks(layout.group).take(2).map_while(|cells| {
            let &[time, algbw, busbw, check] = cells.first_chunk()?;
            // A fraction is an old build's rounding error even where no header says so.
            let wrong = (check.value())
                .map(|value| if layout.rounding && !value.is_nan() { 0.0 } else { value.trunc() });
            Some(Group {
                microseconds: time.value()?,
                algbw: algbw.value()?,
                busbw: busbw.value()?,
                wrong,
            })
        });
        Some((groups.collect(), root.first().and_then(|root| root.value()).map(|root| root as i64)))
    }

    pub fn whole(&self, layout: Option<Layout>) -> Option<Row> {
        let (groups, root) = self.printed(layout)?;
        let [out_of_place, in_place] = groups.try_into().ok()?;
        Some(Row { head: Head { root, ..self.head.clone() }, out_of_place, in_place })
    }

    /// What a row that was never finished had found wrong by then.
    pub fn wrong(&self, layout: Option<Layout>) -> Option<f64> {
        self.printed(layout)?.0.first()?.wrong
    }
}
