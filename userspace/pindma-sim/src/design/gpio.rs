//! The two reference boards, whose user BAR holds only AXI GPIO blocks.

use super::Design;
use crate::time::Nanos;

const GLOBAL_IRQ_ENABLE: u32 = 1 << 31;

/// One AXI GPIO. Port 1 starts as outputs and port 2 as inputs; inputs read 0.
#[derive(Default)]
struct Gpio {
    pins: [u32; 2],
    data: [u32; 2],
    inputs: [u32; 2],
    global_irq_enable: u32,
    irq_status: u32,
    irq_enable: u32,
}

impl Gpio {
    fn new(pins: [u32; 2]) -> Self {
        Self {
            pins,
            inputs: [0, pins[1]],
            ..Self::default()
        }
    }
}

/// One GPIO in each 4 KiB of the BAR. User interrupt 0 is the OR of their interrupts.
pub(super) struct GpioDesign(Vec<Gpio>);

impl GpioDesign {
    pub fn picoevb() -> Self {
        Self(vec![Gpio::new([0x7, 0xf])])
    }

    pub fn k800() -> Self {
        Self(vec![Gpio::new([0xff, 0]), Gpio::new([0xff, 0xff])])
    }
}

impl Design for GpioDesign {
    fn read(&self, offset: u32) -> u32 {
        let gpio = &self.0[offset as usize >> 12];
        let port = offset as usize >> 3 & 1;
        match offset & 0x1ff {
            0x00 | 0x08 => gpio.data[port] & !gpio.inputs[port],
            0x04 | 0x0c => gpio.inputs[port],
            0x11c => gpio.global_irq_enable,
            0x120 => gpio.irq_status,
            0x128 => gpio.irq_enable,
            _ => 0,
        }
    }

    fn write(&mut self, offset: u32, value: u32, _time: Nanos) {
        let gpio = &mut self.0[offset as usize >> 12];
        let port = offset as usize >> 3 & 1;
        match offset & 0x1ff {
            0x00 | 0x08 => gpio.data[port] = value & gpio.pins[port],
            0x04 | 0x0c => gpio.inputs[port] = value & gpio.pins[port],
            0x11c => gpio.global_irq_enable = value & GLOBAL_IRQ_ENABLE,
            // Writing toggles, so software can raise the interrupt as well as clear it.
            0x120 => gpio.irq_status ^= value & 3,
            0x128 => gpio.irq_enable = value & 3,
            _ => {}
        }
    }

    fn irq_lines(&self) -> u16 {
        let raised =
            |gpio: &Gpio| gpio.global_irq_enable != 0 && gpio.irq_status & gpio.irq_enable != 0;
        self.0.iter().any(raised).into()
    }
}
