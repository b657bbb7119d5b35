import ij.ImagePlus;
import ij.io.Opener;
import ij.measure.Calibration;
import ij.process.ImageProcessor;

/** Prints one line for each file: what ImageJ's own opener makes of it. */
public class OpenInImageJ {
    public static void main(String[] paths) {
        for (String path : paths) {
            ImagePlus image = new Opener().openImage(path);
            Calibration sizes = image.getCalibration();
            long[] sums = new long[image.getStackSize()];
            for (int plane = 0; plane < sums.length; plane++) {
                ImageProcessor pixels = image.getStack().getProcessor(plane + 1);
                for (int at = 0; at < pixels.getPixelCount(); at++) sums[plane] += (long) pixels.getf(at);
            }
            System.out.printf(
                "{\"bits\": %s, \"frames\": %s, \"slices\": %s, \"sizes\": [%s, %s, %s], \"units\": [\"%s\", \"%s\"],"
                    + " \"interval\": %s, \"sums\": %s}%n",
                image.getBitDepth(), image.getNFrames(), image.getNSlices(),
                sizes.pixelDepth, sizes.pixelHeight, sizes.pixelWidth,
                sizes.getZUnit().replace('\u00B5', 'u'), sizes.getXUnit().replace('\u00B5', 'u'),
                sizes.frameInterval, java.util.Arrays.toString(sums));
        }
    }
}
