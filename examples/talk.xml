<?xml version="1.0" encoding="UTF-8"?>
<mteval>
<srcset setid="example" srclang="english">
<doc docid="1" genre="lectures">
<seg id="1"> So I sat and read. </seg>
<seg id="2"> It was late. </seg>
<seg id="3"> And then it rained. </seg>
<seg id="4"> Thank you. </seg>
</doc>
</srcset>
</mteval>
