//! The kinds of value in a board file. Registers are written the same way on the command line.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, Visitor};

use crate::units;

/// A number from `MIN` to `MAX`: a TOML integer, or text such as `"2 GiB"`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Number<const MIN: u64 = 0, const MAX: u64 = { u64::MAX }>(pub u64);

/// What fits a register.
pub type Word<const MIN: u64 = 0> = Number<MIN, { u32::MAX as u64 }>;

impl<'de, const MIN: u64, const MAX: u64> Deserialize<'de> for Number<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_any(NumberVisitor)? {
            number if number < MIN => Err(de::Error::custom(format!("it must be at least {MIN}"))),
            number if number > MAX => Err(de::Error::custom(format!("it must be at most {MAX}"))),
            number => Ok(Self(number)),
        }
    }
}

struct NumberVisitor;

impl Visitor<'_> for NumberVisitor {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a whole number such as 4096, 0x1000 or \"4 KiB\"")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<u64, E> {
        Ok(number)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<u64, E> {
        u64::try_from(number).map_err(|_| E::custom("it cannot be negative"))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u64, E> {
        units::bytes(text).map_err(E::custom)
    }
}

/// The version of the file format, of which there is one.
#[derive(Default, serde::Deserialize)]
#[serde(try_from = "Number")]
pub struct Format;

impl TryFrom<Number> for Format {
    type Error = String;

    fn try_from(Number(version): Number) -> Result<Self, String> {
        match version {
            1 => Ok(Self),
            _ => Err(format!("this pindma reads format 1, not {version}")),
        }
    }
}

/// `BAR:OFFSET`.
#[derive(Clone, Copy, Debug)]
pub struct RegisterAddress {
    pub bar: u8,
    pub offset: usize,
}

impl RegisterAddress {
    /// The same register of another channel.
    pub fn shifted(self, bytes: usize) -> Self {
        let offset = self.offset.saturating_add(bytes);
        Self { offset, ..self }
    }
}

impl FromStr for RegisterAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let Some((bar, offset)) = lower.trim_start_matches("bar").split_once(':') else {
            return Err(format!("{text:?} is not BAR:OFFSET, such as 0:0x1000"));
        };
        let bar = bar.trim().parse().ok().filter(|&bar| bar < 6);
        let bar = bar.ok_or_else(|| format!("the BAR in {text:?} is not one of 0 to 5"))?;
        let offset = usize::try_from(units::bytes(offset)?).map_err(|error| error.to_string())?;
        if !offset.is_multiple_of(4) {
            return Err(format!("the offset in {text:?} is not a multiple of 4"));
        }
        Ok(Self { bar, offset })
    }
}

impl fmt::Display for RegisterAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:#x}", self.bar, self.offset)
    }
}

/// `BAR:OFFSET=VALUE`.
#[derive(Clone, Copy, Debug)]
pub struct RegisterWrite {
    pub register: RegisterAddress,
    pub value: u32,
}

impl RegisterWrite {
    pub fn shifted(self, bytes: usize) -> Self {
        let register = self.register.shifted(bytes);
        Self { register, ..self }
    }
}

impl FromStr for RegisterWrite {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (register, value) = text
            .split_once('=')
            .ok_or_else(|| format!("{text:?} is not BAR:OFFSET=VALUE, such as 0:0x1004=1"))?;
        Ok(Self {
            register: register.parse()?,
            value: units::word(value)?,
        })
    }
}

/// `VENDOR:DEVICE`, in hexadecimal as lspci prints it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PciId(pub (u16, u16));

impl FromStr for PciId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let half = |half: &str| u16::from_str_radix(half.trim().trim_start_matches("0x"), 16).ok();
        text.split_once(':')
            .and_then(|(vendor, device)| Some(Self((half(vendor)?, half(device)?))))
            .ok_or_else(|| format!("{text:?} is not a PCI ID such as 10ee:7024"))
    }
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.0.0, self.0.1)
    }
}

macro_rules! deserialize_from_text {
    ($($name:ident: $example:literal),+) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let not_text = |_| de::Error::custom(concat!("it must be text such as \"", $example, "\""));
                String::deserialize(deserializer).map_err(not_text)?.parse().map_err(de::Error::custom)
            }
        }
    )+};
}

deserialize_from_text!(RegisterAddress: "0:0x1000", RegisterWrite: "0:0x1000=1", PciId: "10ee:7024");
