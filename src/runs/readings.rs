//! What a run read from its hosts, as it is stored: enough to judge it again.

use std::io::Write;

use fabprov_fleet::secrets;
use fabprov_model::error::{Context, Error, Result};
use fabprov_validate::Readings;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    readings: T,
}

pub fn pack(readings: &Readings) -> Result<Vec<u8>> {
    let json = secrets::to_masked_json(&Stored { format: FORMAT, readings }, false);
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed
        .write_all(json.context("encoding the readings")?.as_bytes())
        .context("packing the readings")?;
    packed.finish().context("packing the readings")
}

pub fn unpack(packed: &[u8]) -> Result<Readings> {
    const DAMAGED: &str = "the readings are damaged";
    let json = std::io::read_to_string(GzDecoder::new(packed)).context(DAMAGED)?;
    let Stored::<serde::de::IgnoredAny> { format, .. } =
        serde_json::from_str(&json).context(DAMAGED)?;
    if format > FORMAT {
        let problem =
            format!("the readings have format {format}; this release reads format {FORMAT}");
        return Err(Error::new(problem).hint("upgrade fabprov"));
    }
    Ok(serde_json::from_str::<Stored<Readings>>(&json).context(DAMAGED)?.readings)
}
