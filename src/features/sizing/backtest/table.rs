//! Reading a CSV of runs as spreadsheets and databases export it.

use std::io::{self, Write};

use csv::{ByteRecord, ReaderBuilder, Trim, Writer};
use k8s_openapi::jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::model::sizing::whole;

const COLUMNS: [&str; 4] = ["time", "job", "peak_memory_bytes", "static_request_bytes"];
const RESULT: &str = "request_bytes";
/// A spreadsheet shows a large number to six digits or so, and saves what it shows.
const EXACT_DIGITS: usize = 10;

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
    /// In whatever encoding the file has.
    pub job: Vec<u8>,
    pub peak: u64,
    pub static_request: u64,
    fields: ByteRecord,
}

impl Table {
    pub fn parse(bytes: Vec<u8>) -> Result<Self, Error> {
        let bytes = decode(bytes);
        let mut reader = ReaderBuilder::new()
            .delimiter(delimiter(&bytes))
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .from_reader(&bytes[..]);
        let error_at = |record: &ByteRecord, problem| Error {
            line: line_of(&bytes, record),
            problem,
        };
        // Reading from memory cannot fail, and the lengths are checked below.
        let mut records = reader.byte_records().flatten().filter(|record| {
            record.iter().any(|field| !field.is_empty()) && !record[0].starts_with(b"sep=")
        });
        let first = records.next().unwrap_or_default();
        let mut headings: Vec<_> = first
            .iter()
            .map(|name| String::from_utf8_lossy(name).into_owned())
            .collect();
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
        let mut write = |fields: &mut dyn Iterator<Item = &[u8]>, request: &str| {
            let kept = fields
                .zip(&self.headings)
                .filter(|(_, heading)| *heading != RESULT);
            let written =
                writer.write_record(kept.map(|(field, _)| field).chain([request.as_bytes()]));
            written.map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })
        };
        write(&mut self.headings.iter().map(String::as_bytes), RESULT)?;
        for (row, request) in self.rows.iter().zip(requests) {
            write(&mut row.fields.iter(), &request.to_string())?;
        }
        writer.flush()
    }
}

/// Excel's "Unicode text" and PowerShell's `>` are UTF-16.
fn decode(bytes: Vec<u8>) -> Vec<u8> {
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        [0xef, 0xbb, 0xbf, ..] => return bytes[3..].to_vec(),
        _ => return bytes,
    };
    let units: Vec<_> = bytes[2..].as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units).into_bytes()
}

/// The first one in the file, which is in the headings or in Excel's `sep=` line.
fn delimiter(bytes: &[u8]) -> u8 {
    bytes
        .iter()
        .copied()
        .find(|byte| b",;\t|".contains(byte))
        .unwrap_or(b',')
}

/// The reader's own count is off after a blank line, and with CRLF.
fn line_of(bytes: &[u8], record: &ByteRecord) -> usize {
    let offset = record
        .position()
        .map_or(0, |position| usize::try_from(position.byte()).unwrap_or(0));
    let blank = bytes[offset..]
        .iter()
        .take_while(|byte| b"\r\n".contains(byte))
        .count();
    let before = String::from_utf8_lossy(&bytes[..offset + blank]).replace("\r\n", "\n");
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
    fields: &ByteRecord,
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
    let text = |column: usize| String::from_utf8_lossy(&fields[column]);
    let bytes = |column, name| {
        amount(&text(column))
            .map_err(|problem| format!("`{name}` is {:.40?}, {problem}", text(column)))
    };
    Ok(Row {
        time: moment(&text(time)).ok_or_else(|| {
            format!(
                "`time` is {:?}; write it as 2025-06-20T09:12:46Z",
                text(time)
            )
        })?,
        job: fields[job].to_vec(),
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

fn amount(text: &str) -> Result<u64, &'static str> {
    let number = text
        .parse::<f64>()
        .ok()
        .filter(|number| (0.0..1e18).contains(number));
    let number = number.ok_or("but must be a number of bytes, with no unit and no separators")?;
    match text.split_once(['e', 'E']) {
        Some((digits, _))
            if digits.matches(|c: char| c.is_ascii_digit()).count() < EXACT_DIGITS =>
        {
            Err(
                "which a spreadsheet may have rounded; format the column as a whole number, and export it again",
            )
        }
        None if number < 1000.0
            && text
                .split_once('.')
                .is_some_and(|(_, fraction)| fraction.len() == 3) =>
        {
            Err(
                "where the dot could be a decimal point or could separate thousands; write a whole number",
            )
        }
        _ => Ok(whole(number)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "time,job,peak_memory_bytes,static_request_bytes\n2025-06-20T09:12:46Z,a b,107172823040,7\n";

    fn read(bytes: impl Into<Vec<u8>>) -> Result<String, String> {
        let rows = Table::parse(bytes.into())
            .map_err(|error| error.to_string())?
            .rows;
        Ok(format!(
            "{:?}",
            rows.iter()
                .map(|row| (row.time, &row.job, row.peak, row.static_request))
                .collect::<Vec<_>>()
        ))
    }

    #[test]
    fn a_file_as_people_export_it_reads_as_the_clean_one() {
        let utf16 = "\u{feff}"
            .encode_utf16()
            .chain(CLEAN.replace(',', "\t").encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>();
        assert_eq!(read(utf16), read(CLEAN));
        for text in [
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
            format!("sep=;\n{};;;\n\n", CLEAN.replace(',', ";")),
            CLEAN.replace(',', " , ").replace('\n', ",\r"),
            CLEAN.replace("T09:12:46Z", " 11:12:46+02").replace("107172823040", "1.0717282304e+11"),
            "\"Job\",,Static_Request_Bytes,peak_memory_bytes,Time\n\"a b\",x,7.0,107172823040,2025-06-20 09:12:46".to_owned(),
        ] {
            assert_eq!(read(text.clone()).unwrap(), read(CLEAN).unwrap(), "{text}");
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
                let error = read(format!("{CLEAN}\n{row}\n").replace('\n', end)).unwrap_err();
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
