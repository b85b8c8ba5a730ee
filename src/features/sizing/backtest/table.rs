//! Reading a CSV of runs as spreadsheets and databases export it.

use std::io::{self, Write};

use csv::{ReaderBuilder, StringRecord, Trim, Writer};
use k8s_openapi::jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::model::sizing::whole;

const COLUMNS: [&str; 4] = ["time", "job", "peak_memory_bytes", "static_request_bytes"];
const RESULT: &str = "request_bytes";

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct Error {
    line: usize,
    problem: String,
}

#[derive(Debug)]
pub struct Table {
    headings: Vec<String>,
    pub rows: Vec<Row>,
}

#[derive(Debug)]
pub struct Row {
    pub time: Timestamp,
    pub job: String,
    pub peak: u64,
    pub static_request: u64,
    fields: StringRecord,
}

impl Table {
    pub fn parse(text: &str) -> Result<Self, Error> {
        // The headings come first, so the first separator in the file is theirs.
        let separator = text.bytes().find(|byte| b",;\t".contains(byte));
        let mut reader = ReaderBuilder::new()
            .delimiter(separator.unwrap_or(b','))
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .from_reader(text.as_bytes());
        let error_at = |record: &StringRecord, problem| Error {
            line: line_of(text, record),
            problem,
        };
        // Reading from memory cannot fail, and the lengths are checked below.
        let records = reader.records().flatten();
        let mut records = records.filter(|record| record.iter().any(|field| !field.is_empty()));
        let first = records.next().unwrap_or_default();
        let mut headings: Vec<_> = first.iter().map(str::to_owned).collect();
        while headings.pop_if(|heading| heading.is_empty()).is_some() {}
        let columns = columns(&mut headings).map_err(|problem| error_at(&first, problem))?;
        let rows = records.map(|record| {
            row(&record, columns, headings.len()).map_err(|problem| error_at(&record, problem))
        });
        let rows: Vec<_> = rows.collect::<Result<_, _>>()?;
        if rows.is_empty() {
            return Err(error_at(
                &first,
                "there are no runs below the headings".to_owned(),
            ));
        }
        Ok(Self { headings, rows })
    }

    /// The rows as they were read, each with its request. That takes the place of an earlier result.
    pub fn write(&self, requests: &[u64], out: impl Write) -> io::Result<()> {
        let mut writer = Writer::from_writer(out);
        let mut write = |fields: &mut dyn Iterator<Item = &str>, request: &str| {
            let kept = fields
                .zip(&self.headings)
                .filter(|(_, heading)| *heading != RESULT);
            let written = writer.write_record(kept.map(|(field, _)| field).chain([request]));
            written.map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })
        };
        write(&mut self.headings.iter().map(String::as_str), RESULT)?;
        for (row, request) in self.rows.iter().zip(requests) {
            write(&mut row.fields.iter(), &request.to_string())?;
        }
        writer.flush()
    }
}

/// The reader's own count is off after a blank line, and with CRLF.
fn line_of(text: &str, record: &StringRecord) -> usize {
    let offset = record
        .position()
        .map_or(0, |position| usize::try_from(position.byte()).unwrap_or(0));
    let from_record = text[offset..].trim_start_matches(['\r', '\n']);
    let before = text[..text.len() - from_record.len()].replace("\r\n", "\n");
    1 + before.matches(['\r', '\n']).count()
}

/// Where each of [`COLUMNS`] is.
fn columns(headings: &mut [String]) -> Result<[usize; 4], String> {
    let mut found = [0; 4];
    for (name, position) in COLUMNS.into_iter().zip(&mut found) {
        let mut named = headings
            .iter_mut()
            .enumerate()
            .filter(|(_, heading)| heading.eq_ignore_ascii_case(name));
        let Some((at, heading)) = named.next() else {
            return Err(format!(
                "there is no column `{name}`; the first line must name the columns {}",
                COLUMNS.join(", ")
            ));
        };
        if named.next().is_some() {
            return Err(format!("there are two columns named `{name}`"));
        }
        name.clone_into(heading);
        *position = at;
    }
    Ok(found)
}

fn row(
    fields: &StringRecord,
    [time, job, peak, static_request]: [usize; 4],
    width: usize,
) -> Result<Row, String> {
    if fields.len() < width || fields.iter().skip(width).any(|field| !field.is_empty()) {
        return Err(format!(
            "there are {} fields here, but {width} headings; a field that holds the separator needs quotes",
            fields.len()
        ));
    }
    if fields[job].is_empty() {
        return Err("`job` is empty".to_owned());
    }
    let bytes = |column: usize, name| {
        let text = &fields[column];
        amount(text).ok_or_else(|| {
            format!("`{name}` is {text:.40?}; write the whole number of bytes, unrounded and with no unit or separators")
        })
    };
    let when = &fields[time];
    Ok(Row {
        time: moment(when)
            .ok_or_else(|| format!("`time` is {when:?}; write it as 2025-06-20T09:12:46Z"))?,
        job: fields[job].to_owned(),
        peak: bytes(peak, COLUMNS[2])?,
        static_request: bytes(static_request, COLUMNS[3])?,
        fields: fields.clone(),
    })
}

/// A time with no zone is in UTC. One with the day and the month in a local order is refused, since the order is not known.
fn moment(text: &str) -> Option<Timestamp> {
    let text = text.trim_end_matches(" UTC");
    let without_zone = || {
        TimeZone::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    text.contains(':')
        .then(|| text.parse().ok().or_else(without_zone))?
}

/// A fraction or an exponent needs ten digits, since `1.07E+11` is rounded and `1.234` may mean 1234.
fn amount(text: &str) -> Option<u64> {
    let digits = text.split(['e', 'E']).next()?.matches(char::is_numeric);
    let is_precise = digits.count() >= 10 || text.trim_end_matches(".0").parse::<u64>().is_ok();
    let number: f64 = text.parse().ok()?;
    (is_precise && (0.0..1e18).contains(&number)).then(|| whole(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "time,job,peak_memory_bytes,static_request_bytes\n2025-06-20T09:12:46Z,a b,107172823040,7\n";

    fn read(text: &str) -> Result<String, String> {
        let rows = Table::parse(text).map_err(|error| error.to_string())?.rows;
        Ok(format!(
            "{:?}",
            rows.iter()
                .map(|row| (row.time, &row.job, row.peak, row.static_request))
                .collect::<Vec<_>>()
        ))
    }

    #[test]
    fn a_file_as_people_export_it_reads_as_the_clean_one() {
        for text in [
            CLEAN.replace(',', "\t").replace('\n', "\r\n"),
            format!("{};;;\n\n", CLEAN.replace(',', ";")),
            CLEAN.replace(',', " , ").replace('\n', ",\r"),
            CLEAN.replace("T09:12:46Z", " 11:12:46+02").replace("107172823040", "1.0717282304e+11"),
            "\"Job\",,Static_Request_Bytes,peak_memory_bytes,Time\n\"a b\",x,7.0,107172823040,2025-06-20 09:12:46".to_owned(),
        ] {
            assert_eq!(read(&text).unwrap(), read(CLEAN).unwrap(), "{text}");
        }
    }

    #[test]
    fn what_is_wrong_or_ambiguous_is_an_error_with_its_line() {
        for (row, expected) in [
            ("06/07/2025 09:12,a,1,1", "line 4: `time` is"),
            ("2025-06-20,a,1,1", "line 4: `time` is"),
            (
                "2025-06-20T09:00:00Z,a,1.07173E+11,1",
                "line 4: `peak_memory_bytes` is",
            ),
            (
                "2025-06-20T09:00:00Z,a,1,-1",
                "line 4: `static_request_bytes` is",
            ),
            (
                "2025-06-20T09:00:00Z,a,NaN,1",
                "line 4: `peak_memory_bytes` is",
            ),
            (
                "2025-06-20T09:00:00Z,a,1,000,1",
                "line 4: there are 5 fields",
            ),
            ("2025-06-20T09:00:00Z,\"a,1,1", "line 4: there are 2 fields"),
        ] {
            for end in ["\n", "\r\n"] {
                let error = read(&format!("{CLEAN}\n{row}\n").replace('\n', end)).unwrap_err();
                assert!(error.starts_with(expected), "{error}");
            }
        }
        assert!(
            read("")
                .unwrap_err()
                .starts_with("line 1: there is no column `time`")
        );
    }
}
