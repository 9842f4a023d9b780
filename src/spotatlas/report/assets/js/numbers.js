// How numbers are written.

// Of a section, a region or a group. The templates write these with one decimal too.
export const percent = (share) => `${(100 * share).toFixed(1)}%`;

// Of one spot, with just the digits that report/shares.py kept.
export const spotPercent = (thousandths, type) => (thousandths / 10).toFixed(thousandths < type.tenthsBelow ? 1 : 0);

export const significant = (value, digits = 2) => Number(value.toPrecision(digits));
export const whole = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clamp = (value, least, most) => Math.min(most, Math.max(least, value));
